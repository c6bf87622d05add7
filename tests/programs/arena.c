/* Reserves an arena as XLA does: if the card refuses, it asks for less. */
#include <stddef.h>

int cuMemAlloc_v2(unsigned long long *address, size_t bytes);

int reserve(size_t bytes) {
    unsigned long long address = 0;
    for (volatile size_t wanted = bytes; wanted; wanted = wanted / 4 * 3)
        if (cuMemAlloc_v2(&address, wanted) == 0) break;
    return address != 0;
}
