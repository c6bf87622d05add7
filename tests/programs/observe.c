/* Prints what a program can observe of the loader, errno and its own process. */
#include "driver.h"
#include <dirent.h>
#include <errno.h>
#include <signal.h>

static void show(const char *what, void *found) {
    Dl_info place = {0};
    const char *error = dlerror();
    if (found) dladdr(found, &place);
    printf("%s: %s, %s\n", what, found ? strrchr(place.dli_fname, '/') : "null", error ? "error" : "no error");
}

static int entries(const char *path) {
    int count = 0;
    DIR *folder = opendir(path);
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

int main(int count, char **words) {
    const char *absent[] = {"cuInit", "cuMemAlloc_v2", "cuGetProcAddress_v2", "cuNoSuchCall", "nothing"};
    for (int i = 0; i < 5; i++) show(absent[i], dlsym(RTLD_DEFAULT, absent[i]));
    show("next puts", dlsym(RTLD_NEXT, "puts"));
    show("next of an absent call", dlsym(RTLD_NEXT, "cuMemFree_v2"));
    show("versioned", dlvsym(RTLD_DEFAULT, "fopen", "GLIBC_2.2.5"));
    void *maths = dlopen("libm.so.6", RTLD_NOW), *driver = dlopen("libcuda.so.1", RTLD_NOW);
    show("the wrong library", dlsym(maths, "cuMemAlloc_v2"));
    if (!driver) return 0;
    show("a call that is not ours", dlsym(driver, "cuDeviceGetCount"));
    show("a call that the driver lacks", dlsym(driver, "cuMemAlloc_v9"));

    Alloc alloc = dlsym(driver, "cuMemAlloc_v2");
    int (*state)(int, unsigned *, int *) = dlsym(driver, "cuDevicePrimaryCtxGetState");
    int (*retain)(void **, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
    int (*use)(void *) = dlsym(driver, "cuCtxSetCurrent");
    uint64_t address = 7;
    printf("before cuInit: %d\n", alloc(&address, MIB));
    ((int (*)(unsigned))dlsym(driver, "cuInit"))(0);
    unsigned flags;
    int active, result = alloc(&address, MIB);
    state(0, &flags, &active);
    printf("with no context: %d, %lu, active %d\n", result, address, active);

    void *context;
    retain(&context, 0), use(context);
    dlopen("/nonexistent.so", RTLD_NOW);
    errno = EDOM;
    result = alloc(&address, MIB << 30);
    printf("refused: %d, %lu, errno %d\n", result, address, errno);
    printf("pending: %s\n", dlerror());
    printf("threads %d, descriptors %d\n", entries("/proc/self/task"), entries("/proc/self/fd"));
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        putchar(action.sa_handler == SIG_DFL ? '.' : 'h');
    }
    return alloc(&address, MIB);
}
