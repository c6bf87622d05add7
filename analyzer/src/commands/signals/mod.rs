//! Waits for the command, passes signals on to it, and ends as it ended.

mod interim;

use std::io::Result;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rustix::process::{Pid, Resource, Rlimit, Signal, getpgid, getpgrp, kill_process, setrlimit};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;

pub use interim::Interim;

pub struct Forwarder(SignalsInfo<WithOrigin>);

impl Forwarder {
    /// Call before the command starts. A signal that is ignored stays so, for the command too.
    pub fn new() -> Result<Self> {
        let passed =
            [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2].into_iter().filter(is_heeded);
        SignalsInfo::new(passed.chain([SIGCHLD])).map(Self)
    }

    pub fn wait(&mut self, mut child: Child) -> Result<ExitStatus> {
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            for origin in self.0.wait().filter(|origin| origin.signal != SIGCHLD) {
                // The terminal's signals, and those that a test sends its own group, reach it anyway.
                let sender = origin.process.map(|sender| Pid::from_raw(sender.pid));
                let is_ours = |sender: Pid| {
                    Some(sender) != rustix::process::getppid()
                        && getpgid(Some(sender)) == Ok(getpgrp())
                };
                if sender.is_some_and(|sender| !sender.is_some_and(is_ours))
                    && let Some(signal) = Signal::from_named_raw(origin.signal)
                {
                    let _ = kill_process(Pid::from_child(&child), signal);
                }
            }
        }
    }
}

/// Turns a write past the file-size limit into an error. A handler, unlike ignoring, ends at an exec.
pub fn survive_size_limit() {
    if is_heeded(&SIGXFSZ) {
        let _ = signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)));
    }
}

fn is_heeded(signal: &i32) -> bool {
    // SAFETY: only reads the disposition, into a zeroed structure.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(*signal, std::ptr::null(), &mut action) != 0
            || action.sa_sigaction != libc::SIG_IGN
    }
}

pub fn end_like(status: ExitStatus) -> u8 {
    let Some(signal) = status.signal() else { return status.code().unwrap_or(1) as u8 };
    // A core dump of ours would overwrite the command's.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let _ = signal_hook::low_level::emulate_default_handler(signal);
    128 + signal as u8
}
