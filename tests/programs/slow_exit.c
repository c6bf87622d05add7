/* A library that keeps its process, and so its contexts, for a while after the exit handlers have run. */
#include <unistd.h>

__attribute__((destructor)) static void linger(void) { usleep(500000); }
