//! `close` and `kill`, by which a program can let go of GPU memory without calling the driver.

use std::ffi::c_int;

use super::next_functions;
use crate::process::Process;
use crate::recorder::{Inside, observe};
use crate::{cuda, pytest};

next_functions! {
    CLOSE = c"close";
    KILL = c"kill";
}

export_diverted!(close => before_close);
export_diverted!(kill => before_kill);

extern "C" fn before_close(descriptor: c_int) -> usize {
    // A child that reads from this descriptor may end with it.
    notice_session_end(|_| true);
    cuda::descriptors::closing(descriptor);
    CLOSE.permanent()
}

/// A crash handler signals its own process or group, and must not find us allocating.
extern "C" fn before_kill(pid: c_int) -> usize {
    notice_session_end(|process| pid > 0 && pid as u32 != process.pid());
    KILL.permanent()
}

/// Does nothing except on a runner's own thread, between two tests.
fn notice_session_end(applies: impl FnOnce(&Process) -> bool) {
    if Process::running()
        .is_some_and(|process| process.runner.is_between_tests() && applies(process))
        && let Some(inside) = Inside::enter()
    {
        observe(&inside, pytest::notice_session_end);
    }
}
