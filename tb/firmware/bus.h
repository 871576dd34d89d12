/* Included before each source, this sends the runtime's register accesses to the test. */
#define _DEFAULT_SOURCE 1 /* the first system header settles this for all */
#include <stdint.h>

__attribute__((weak)) uint32_t (*bus_read)(uint32_t offset);
__attribute__((weak)) void (*bus_write)(uint32_t offset, uint32_t value);

#define IN_PAGE(registers, offset) ((uint32_t)((uintptr_t)(registers) % 4096) + (offset))
#define OPENDPU_READ(registers, offset) bus_read(IN_PAGE(registers, offset))
#define OPENDPU_WRITE(registers, offset, value) bus_write(IN_PAGE(registers, offset), value)
