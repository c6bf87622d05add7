/* Another CUDA hook of the usual kind: it exports a call, and wraps dlsym to hand that out too. */
#include "driver.h"

static Alloc next;

static void *real_dlsym(void *handle, const char *name) {
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    return real(handle, name);
}

static int counted(uint64_t *address, size_t bytes) {
    if (!next) next = real_dlsym(RTLD_NEXT, "cuMemAlloc_v2");
    puts("the other hook ran");
    return next(address, bytes);
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) { return counted(address, bytes); }

#ifdef WRAPS_DLSYM
void *dlsym(void *handle, const char *name) {
    void *found = real_dlsym(handle, name);
    if (strcmp(name, "cuMemAlloc_v2") || !found || found == (void *)cuMemAlloc_v2) return found;
    next = found;
    return counted;
}
#endif
