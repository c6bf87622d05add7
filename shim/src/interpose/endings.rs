//! `close`, `kill` and `_exit`, by which a program can let go of GPU memory without calling the driver,
//! and `chdir`, which pytest calls after its last test. All four may run in a signal handler.

use std::ffi::c_int;

use super::next_functions;
use crate::process::Process;
use crate::recorder::{Inside, Recorder, observe};
use crate::{cuda, exit_code, pytest};

next_functions! {
    CLOSE = c"close";
    KILL = c"kill";
    CHDIR = c"chdir";
    EXIT = c"_exit";
}

export_diverted!(close => before_close);
export_diverted!(kill => before_kill);
export_diverted!(chdir => before_chdir);
export_diverted!(_exit => before_exit);

extern "C" fn before_close(descriptor: c_int, _: usize, _: usize, caller: u64) -> usize {
    // A child that reads from this descriptor may end with it.
    if_called_by_runner(caller, pytest::notice_session_end);
    cuda::descriptors::closing(descriptor);
    CLOSE.permanent()
}

extern "C" fn before_kill(pid: c_int, _: c_int, _: usize, caller: u64) -> usize {
    if_called_by_runner(caller, |recorder| {
        // A process that signals itself or its group is not letting go of a child.
        if pid > 0 && pid as u32 != recorder.process.pid() {
            pytest::notice_session_end(recorder);
        }
    });
    KILL.permanent()
}

extern "C" fn before_chdir(_: usize, _: usize, _: usize, caller: u64) -> usize {
    if_called_by_runner(caller, pytest::notice_suite_end);
    CHDIR.permanent()
}

extern "C" fn before_exit(status: c_int) -> usize {
    exit_code::record_without_allocating(status);
    EXIT.permanent()
}

/// `work` may allocate, since it runs only for a call from CPython's own code on pytest's thread.
/// That rules out a signal handler, a `malloc` and a vforked child.
fn if_called_by_runner(caller: u64, work: impl FnOnce(&mut Recorder)) {
    if Process::running().is_some_and(|process| process.runner.is_caller(caller))
        && let Some(inside) = Inside::enter()
    {
        observe(&inside, work);
    }
}
