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
    cuda::descriptors::closing(descriptor);
    CLOSE.permanent()
}

/// A crash handler signals its own process or group, and must not find us allocating.
extern "C" fn before_kill(pid: c_int) -> usize {
    if let Some(process) = Process::existing()
        && pid > 0
        && pid as u32 != process.pid()
        && process.runner.is_between_tests()
        && let Some(inside) = Inside::enter()
    {
        observe(&inside, pytest::notice_session_end);
    }
    KILL.permanent()
}
