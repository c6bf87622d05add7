/* Processes behaving badly. The argument names the misdeed; each leaves known sizes allocated. */
#include "driver.h"
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>

static char *self;
static atomic_int stop;

static uint64_t take(size_t bytes) {
    uint64_t address;
    start();
    REQUIRE(cuMemAlloc_v2(&address, bytes) == 0);
    return address;
}

static void reap(pid_t child) {
    int status;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

static void *churn(void *unused) {
    while (!stop) REQUIRE(cuMemFree_v2(take(MIB)) == 0);
    return NULL;
}

static void *take_one(void *unused) { return (void *)take(MIB); }
static void take_on_fiber(void) { take(MIB); }
static void take_at_exit(void) { take(2 * MIB); }

static int is_early(void) { return getenv("EARLY") != NULL; }
__attribute__((constructor)) static void first(void) { if (is_early()) take(MIB), atexit(take_at_exit); }
__attribute__((destructor)) static void last(void) { if (is_early()) take(4 * MIB); }

/* A child that loads a library, calls a hook and then becomes a program that allocates. */
static void fork_under_threads(void) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, churn, NULL);
    for (int i = 0; i < 40; i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(60);
            uint64_t address;
            REQUIRE(dlopen("libm.so.6", RTLD_NOW) && cuMemAlloc_v2(&address, MIB) != 0);
            execl(self, self, "plain", NULL);
        }
        reap(child);
    }
    stop = 1;
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

int main(int count, char **words) {
    const char *deed = words[1];
    self = words[0];
    if (!strcmp(deed, "plain")) take(MIB);
    if (!strcmp(deed, "fork-under-threads")) fork_under_threads();
    if (!strcmp(deed, "vfork")) {
        take(2 * MIB);
        pid_t child = vfork();
        if (child == 0) close(0), execl("/nonexistent", "", NULL), execl(self, self, "plain", NULL);
        reap(child);
        take(2 * MIB);
    }
    if (!strcmp(deed, "raw-clone")) {
        take(2 * MIB);
        pid_t child = syscall(SYS_fork);
        if (child == 0) execl(self, self, "plain", NULL);
        reap(child);
    }
    if (!strcmp(deed, "exec")) take(64 * MIB), execl(self, self, "plain", NULL);
    if (!strcmp(deed, "failed-exec")) {
        take(MIB);
        REQUIRE(execl("/nonexistent", "", NULL) == -1 && errno == ENOENT);
        take(MIB);
    }
    if (!strcmp(deed, "close-and-chdir")) {
        take(MIB);
        for (int descriptor = 0; descriptor < 1024; descriptor++) close(descriptor);
        REQUIRE(chdir("/") == 0);
        /* Enough to make the log grow. */
        for (int i = 0; i < 5000; i++) cuMemFree_v2(take(256));
        take(MIB);
        REQUIRE(dup2(1, 100) == -1 && dup2(0, 100) == -1);
    }
    if (!strcmp(deed, "small-stack")) {
        pthread_t thread;
        pthread_attr_t small;
        take(MIB);
        pthread_attr_init(&small);
        pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN);
        REQUIRE(pthread_create(&thread, &small, take_one, NULL) == 0 && pthread_join(thread, NULL) == 0);
    }
    if (!strcmp(deed, "fiber")) {
        ucontext_t home, fiber;
        take(MIB);
        getcontext(&fiber);
        fiber.uc_stack = (stack_t){.ss_sp = malloc(32 << 10), .ss_size = 32 << 10};
        fiber.uc_link = &home;
        makecontext(&fiber, take_on_fiber, 0);
        swapcontext(&home, &fiber);
    }
    if (!strcmp(deed, "dlclose")) {
        /* The second library takes the first one's addresses. */
        for (int i = 2; i < count; i++) {
            void *library = dlopen(words[i], RTLD_NOW);
            start();
            REQUIRE(library && ((int (*)(void))dlsym(library, "enter"))() == 0 && dlclose(library) == 0);
        }
    }
    if (!strcmp(deed, "crash")) take(MIB), raise(SIGSEGV);
    if (!strcmp(deed, "abort")) take(MIB), abort();
    if (!strcmp(deed, "_exit")) take(MIB), _exit(0);
}
