/* The regions of BASE0 and BASE1, where opendpu_hdl/cluster.py puts them. */
MEMORY {
    CODE (rx) : ORIGIN = 0x10000000, LENGTH = 256M
    DATA (rw) : ORIGIN = 0x20000000, LENGTH = 256M
}
ENTRY(_start)

SECTIONS {
    /* The processor fetches a little ahead, and must not take constants for jumps. */
    .text : {
        KEEP(*(.header))
        opendpu_atomics = .;
        *(.text.compiler_rt.atomics.*)
        opendpu_atomics_end = .;
        *(.text .text.*) LONG(0) LONG(0) LONG(0) LONG(0)
    } > CODE
    .rodata : { *(.rodata .rodata.* .srodata .srodata.* .got .got.*) . = ALIGN(4); } > CODE

    .noinit (NOLOAD) : { KEEP(*(.noinit)) *(.noinit.*) } > DATA
    /* Unused globals are kept, so that a launch may still bind them, unless each has its own section. */
    .data : ALIGN(64) { KEEP(*(.data .sdata)) *(.data.* .sdata.*) . = ALIGN(4); } > DATA AT > CODE
    opendpu_data = ADDR(.data);
    opendpu_initial_data = LOADADDR(.data);
    opendpu_bss = ADDR(.data) + SIZEOF(.data);
    .bss (NOLOAD) : { KEEP(*(.bss .sbss)) *(.bss.* .sbss.* COMMON) . = ALIGN(4); opendpu_bss_end = .; } > DATA
    opendpu_logs = ALIGN(opendpu_bss_end, 64);
    opendpu_data_bytes = opendpu_logs - ORIGIN(DATA);

    .unsupported : { KEEP(*(.tdata .tdata.* .tbss .tbss.* .init_array .init_array.*)) } > DATA
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
ASSERT(SIZEOF(.unsupported) == 0, "a kernel can have neither constructors nor thread-local variables")
ASSERT(opendpu_atomics == opendpu_atomics_end,
       "a kernel has no atomic operations; give each worker its own variable, and combine those after a barrier()")
