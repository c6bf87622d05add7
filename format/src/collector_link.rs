//! How a traced process reaches its run's collector, and how `gputrace why` reaches it.

use std::hash::BuildHasher;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::AtomicU32;

use rustix::io::Errno;
use rustix::thread::futex::{self, Flags};

use crate::counters::Counters;

/// The abstract Unix socket on which the collector of the run in `directory` listens.
pub fn socket_name(directory: &Path) -> io::Result<String> {
    let identity = (
        directory.canonicalize()?,
        directory.metadata()?.ino(),
        rustix::process::geteuid().as_raw(),
    );
    Ok(format!("gputrace-{:016x}", foldhash::quality::FixedState::default().hash_one(identity)))
}

/// Where `gputrace why` listens while it has a question for that process.
pub fn why_socket_name(directory: &Path, pid: u32) -> io::Result<String> {
    Ok(format!("{}-why-{pid}", socket_name(directory)?))
}

/// Tells a run's processes that `gputrace why` has a question for one of them. It is a futex in the
/// file that they share, so waiting for it takes no descriptor and no signal.
pub struct Doorbell(Counters);

impl Doorbell {
    pub fn open(directory: &Path, boot_id: &str) -> io::Result<Self> {
        Counters::open(directory, boot_id, 0).map(Self)
    }

    fn word(&self) -> &AtomicU32 {
        // SAFETY: half of an aligned word that is never written.
        unsafe { AtomicU32::from_ptr(self.0.unused_word().as_ptr().cast()) }
    }

    /// Sleeps until the next ring. An error means that no ring can be heard.
    pub fn wait(&self) -> io::Result<()> {
        loop {
            match futex::wait(self.word(), Flags::empty(), 0, None) {
                Err(Errno::INTR) => {}
                outcome => return Ok(outcome?),
            }
        }
    }

    /// A process that is not waiting at this instant hears nothing.
    pub fn ring(&self) -> io::Result<()> {
        Ok(futex::wake(self.word(), Flags::empty(), i32::MAX as u32).map(drop)?)
    }
}
