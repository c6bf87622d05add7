/* A driver that only calls malloc, so that every tracer is timed around the same work. */
#include <stdint.h>
#include <stdlib.h>

int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuCtxGetDevice(int *device) { return *device = 0; }
int cuCtxGetCurrent(void **context) { return *context = (void *)8, 0; }
int cuMemAlloc_v2(void **address, size_t bytes) { return *address = malloc(bytes), 0; }
int cuMemFree_v2(void *address) { return free(address), 0; }

/* PyTorch's own function, to which the library passes each tensor on. */
void _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE(void) {}
