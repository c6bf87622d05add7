//! One process, held so that another that is given its pid is never taken for it.

use std::os::fd::{AsRawFd, OwnedFd};

use gputrace_format::{ProcessKey, procfs};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

pub struct Handle {
    key: ProcessKey,
    pid: Pid,
    /// Linux has had them since 5.3, and some sandboxes have none.
    pidfd: Option<OwnedFd>,
}

/// The key of whichever process has that pid now.
pub fn key_of(pid: u32) -> ProcessKey {
    procfs::stat(pid).map_or(ProcessKey { pid, start_ticks: 0 }, |stat| stat.key)
}

impl Handle {
    /// `None` if the pid is nobody's by now, or another process's.
    pub fn open(key: ProcessKey) -> Option<Self> {
        let pid = Pid::from_raw(i32::try_from(key.pid).ok()?)?;
        let handle = Self { key, pid, pidfd: pidfd_open(pid, PidfdFlags::empty()).ok() };
        handle.stat().map(|_| handle)
    }

    fn stat(&self) -> Option<procfs::Stat> {
        procfs::stat(self.key.pid).ok().filter(|stat| stat.key == self.key)
    }

    pub fn pidfd(&self) -> Option<&OwnedFd> {
        self.pidfd.as_ref()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        match &self.pidfd {
            Some(pidfd) => pidfd_send_signal(pidfd, signal),
            None => self.stat().map_or(Err(Errno::SRCH), |_| kill_process(self.pid, signal)),
        }
    }

    /// Whether its last thread has gone.
    pub fn has_ended(&self) -> bool {
        match &self.pidfd {
            Some(pidfd) => {
                poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
            }
            None => self.stat().is_none_or(|stat| stat.status.is_some()),
        }
    }

    /// How it ended. `/proc` knows until it is reaped, and from then on a pidfd does, since Linux 6.15.
    pub fn status(&self) -> Option<i32> {
        self.stat().and_then(|stat| stat.status).or_else(|| {
            // SAFETY: all zeros are a valid value, and the request fills only that structure.
            let (result, info) = unsafe {
                let mut info: libc::pidfd_info = std::mem::zeroed();
                info.mask = libc::PIDFD_INFO_EXIT.into();
                let pidfd = self.pidfd.as_ref()?.as_raw_fd();
                (libc::ioctl(pidfd, libc::PIDFD_GET_INFO as _, &raw mut info), info)
            };
            (result == 0 && info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0)
                .then_some(info.exit_code)
        })
    }
}
