/* A preload that stands for a thread which is descheduled just after the driver has freed its block.
 * The call returns once the test sets `may_return`. */
#include "driver.h"

volatile int has_freed, may_return = 1;

static int held_up(int result) {
    for (has_freed = 1; !may_return;) usleep(1000);
    return result;
}

#define NEXT(name) ((int (*)())dlsym(RTLD_NEXT, name))
int cuMemFree_v2(uint64_t address) { return held_up(NEXT("cuMemFree_v2")(address)); }
int cuMemFreeAsync(uint64_t address, void *stream) { return held_up(NEXT("cuMemFreeAsync")(address, stream)); }
int cuMemRelease(uint64_t handle) { return held_up(NEXT("cuMemRelease")(handle)); }
