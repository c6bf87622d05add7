//! `libgputrace.so`: records what a process does with GPU memory. It never judges.
//!
//! This code runs inside programs that did not ask for it, and lives by these rules:
//!
//! - The program's call is made unchanged. Its result, its out-parameters, `errno` and `dlerror`
//!   come back as they would untraced.
//! - We install no signal handler, make no CUDA context and keep no descriptor open. We have no
//!   thread-local destructor, since registering one takes the loader's lock.
//! - We start no thread, except in a Python process that has used the driver: see `holders`.
//! - We never call `dlopen` or `dlsym` for ourselves. `loader` finds symbols by reading ELF tables.
//! - A thread cannot be cancelled within our work. `recorder::observe` turns cancellation off, and
//!   the code that runs outside it makes its system calls through `rustix`. So does the code under
//!   `recorder::observe_routine`, whose rarer steps each turn cancellation off.
//! - No lock of ours survives a fork. A child drops its parent's state unread and makes its own.
//! - `close`, `kill`, `chdir`, `_exit`, `exec`, `posix_spawn` and the fork handlers may run in a signal
//!   handler, inside `malloc` or in a vforked child. They allocate nothing and take no lock, even when
//!   the log is full. `dlsym` keeps to that too, for all names but those that we hook. Three things
//!   qualify this rule:
//!   - When CPython itself calls one of the first three on pytest's thread, we may look at the
//!     Python stack, which allocates. CPython's signal handlers make none of those calls.
//!   - A call that comes before our constructor has run takes the loader's lock once, to find the
//!     real function.
//!   - A fork waits up to a second for our other threads to leave the loader's list.
//! - Recording an ordinary allocation, free or tensor from a known stack takes no lock and makes no
//!   system call. These cases do:
//!   - the log grows, or the ring of tensors is folded;
//!   - the first record after 100 ms reads the process's title from `/proc`;
//!   - the first record after a `dlsym` or `dlclose`, and a free between two of pytest's tests, take
//!     the loader's lock;
//!   - an allocation of 256 MiB or more, or one that is refused, locks the list of the run's
//!     processes and reads `/proc`;
//!   - once a process has used a stream-ordered pool or a graph's memory node, its async
//!     allocations, frees, synchronizations and graph launches lock the lists of those;
//!   - a thread with less than 64 KiB of stack left maps a larger one for the call.
//! - On trouble of our own, a panic included, recording stops and the loss is counted.

#[macro_use]
mod arch;
mod autograd;
mod cancellation;
mod cuda;
mod errno;
mod exit_code;
mod holders;
mod interpose;
mod lifecycle;
mod llama;
mod loader;
mod marks;
mod private_pools;
mod process;
mod pytest;
mod pytorch;
mod recorder;
mod stack;
