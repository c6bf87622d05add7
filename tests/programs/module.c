/* A library that allocates SIZE MiB in a function called NAME, and 8 MiB on loading if EAGER. */
#include "driver.h"

__attribute__((noinline)) static int NAME(size_t bytes) {
    uint64_t address;
    return -cuMemAlloc_v2(&address, bytes);
}

int enter(void) { return -NAME(SIZE * MIB); }

#ifdef EAGER
__attribute__((constructor)) static void loaded(void) { start(), NAME(8 * MIB); }
__attribute__((destructor)) static void unloaded(void) { start(), NAME(16 * MIB); }
#endif
