//! `libgputrace.so`: records what a process does with GPU memory. It never judges.
//!
//! This code runs inside programs that did not ask for it, and lives by these rules:
//!
//! - The program's call goes first and unchanged. Its result, its out-parameters, `errno` and
//!   `dlerror` come back as they would untraced.
//! - No thread, signal handler, CUDA context or open descriptor of our own, and no thread-local
//!   destructor, since registering one takes the loader's lock.
//! - No `dl*` call on our own behalf: symbols are found by reading ELF tables (`loader`).
//! - A call from a stack that is known takes no lock and makes no system call, until the log grows.
//! - No lock survives a fork. A child drops its parent's state unread and makes its own.
//! - Whatever can run inside `malloc`, a signal handler, a fork handler or a vforked child (`dlsym`,
//!   `close`, `exec`) neither allocates nor waits for a lock. The one exception is a `close` or
//!   `kill` by pytest's own thread between two tests, which may mark the session's end.
//! - System calls go through `rustix`, so they are no cancellation points and other preloads do
//!   not see them.
//! - On trouble of our own, a panic included, recording stops and the loss is counted.

#[macro_use]
mod arch;
mod cuda;
mod errno;
mod interpose;
mod lifecycle;
mod llama;
mod loader;
mod marks;
mod process;
mod pytest;
mod pytorch;
mod recorder;
mod stack;
