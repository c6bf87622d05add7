/* An NVML that misreports as real ones do. It asks the simulator's, and then applies QUIRK. */
#include "driver.h"
#include <time.h>

typedef struct { unsigned pid; uint64_t bytes; unsigned instance[2]; } Process;
typedef struct { unsigned version; uint64_t total, reserved, free, used; } Memory;
#define SLICE 0x1000
#define REAL(name) ((int (*)())dlsym(dlopen(getenv("REAL_NVML"), RTLD_NOW), name))
#define CARD(device) ((device) & ~(uint64_t)SLICE)
#define NOT_SUPPORTED 3
#define NO_PERMISSION 4

static int has(const char *quirk) { return !strcmp(getenv("QUIRK"), quirk); }
static int is_denied(uint64_t device) { return has("mig") && !(device & SLICE); }
static uint64_t growth(void) { return has("growth") ? strtoull(getenv("GROWTH"), NULL, 10) : 0; }

int nvmlInit_v2(void) { return has("broken") ? 9 : REAL("nvmlInit_v2")(); }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return REAL("nvmlDeviceGetCount_v2")(count); }
/* "mixed" is for two cards, of which CUDA puts the second on the bus first. */
int nvmlDeviceGetHandleByIndex_v2(unsigned index, uint64_t *device) { return REAL("nvmlDeviceGetHandleByIndex_v2")(index ^ has("mixed"), device); }
int nvmlDeviceGetName(uint64_t device, char *name, unsigned room) { return REAL("nvmlDeviceGetName")(CARD(device), name, room); }
int nvmlDeviceGetMigMode(uint64_t device, unsigned *now, unsigned *next) { return *now = *next = has("mig"), 0; }
int nvmlDeviceGetMaxMigDeviceCount(uint64_t device, unsigned *count) { return *count = 2, 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(uint64_t device, unsigned index, uint64_t *slice) { return *slice = device | SLICE, index ? 0 : 6; }

int nvmlDeviceGetUUID(uint64_t device, char *text, unsigned room) {
    int result = REAL("nvmlDeviceGetUUID")(CARD(device), text, room);
    if (device & SLICE) memcpy(text, "MIG", 3);
    if (is_denied(device)) text[5] = 'f';
    return result;
}

int nvmlDeviceGetMemoryInfo_v2(uint64_t device, Memory *memory) {
    static Memory fullest;
    if (has("unified")) return NOT_SUPPORTED;
    int result = is_denied(device) ? NO_PERMISSION : REAL("nvmlDeviceGetMemoryInfo_v2")(CARD(device), memory);
    if (memory->used) memory->used += growth(), memory->free -= growth();
    /* The card keeps a process's memory after it has stopped listing the process. */
    if (has("keeps")) *memory = fullest = memory->used > fullest.used || !fullest.total ? *memory : fullest;
    return result;
}

int nvmlDeviceGetComputeRunningProcesses_v3(uint64_t device, unsigned *count, Process *out) {
    static Process found[64], last;
    static struct timespec seen, now;
    unsigned length = 64;
    if (is_denied(device) || has("unlisted")) return NO_PERMISSION;
    REAL("nvmlDeviceGetComputeRunningProcesses_v3")(CARD(device), &length, found);
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (length) last = found[0], seen = now;
    else if (has("lingering") && last.pid && now.tv_sec - seen.tv_sec < 2) found[length++] = last;
    if (has("hidden")) length = 0;
    for (unsigned i = 0; i < length; i++) {
        found[i].bytes += growth();
        if (has("renumbered")) found[i].pid += 1 << 23;
        if (has("collides")) found[i].pid = atoi(getenv("BYSTANDER"));
    }
    int fits = *count >= length;
    if (fits && length) memcpy(out, found, length * sizeof *out);
    return *count = length, fits ? 0 : 7;
}
