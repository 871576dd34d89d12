"""The RISC-V processors beside a core, and their shared cache."""
