/* Keeps 6 MiB, frees 2 MiB and is refused a petabyte, by the route that its argument names. */
#include "driver.h"

static void *find(const char *route, const char *name, const char *symbol, void *linked) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *found = NULL;
    int status;
    if (!strcmp(route, "linked")) return linked;
    if (!strcmp(route, "dlsym")) return dlsym(driver, symbol);
    if (!strcmp(route, "default")) return dlsym(RTLD_DEFAULT, symbol);
    if (!strcmp(route, "next")) return dlsym(RTLD_NEXT, symbol);
    if (!strcmp(route, "lookup-linked")) cuGetProcAddress_v2(name, &found, 12000, 0, &status);
    if (!strcmp(route, "lookup-v1")) {
        __typeof__(&cuGetProcAddress) lookup = dlsym(driver, "cuGetProcAddress");
        lookup(name, &found, 11030, 0);
    }
    if (!strcmp(route, "lookup-v2")) {
        /* As libcudart does, it first looks the look-up up. */
        __typeof__(&cuGetProcAddress_v2) lookup = dlsym(driver, "cuGetProcAddress_v2");
        lookup("cuGetProcAddress", (void **)&lookup, 12000, 0, &status);
        lookup(name, &found, 3020, 2, &status);
    }
    return found;
}

__attribute__((noinline)) static uint64_t load_weights(Alloc alloc) {
    uint64_t address;
    REQUIRE(alloc(&address, 6 * MIB) == 0); /* the site */
    return address;
}

int main(int count, char **words) {
    start();
    Alloc alloc = find(words[1], "cuMemAlloc", "cuMemAlloc_v2", cuMemAlloc_v2);
    Free release = find(words[1], "cuMemFree", "cuMemFree_v2", cuMemFree_v2);
    uint64_t address;
    REQUIRE(load_weights(alloc));
    REQUIRE(alloc(&address, 2 * MIB) == 0 && release(address) == 0);
    REQUIRE(alloc(&address, MIB << 30) == 2);
}
