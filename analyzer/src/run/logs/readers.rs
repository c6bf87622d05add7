//! Keeps a log from being replaced while somebody reads it.
//!
//! Readers keep no log open, and go back to the same offset for more. So each holds a shared lock on
//! the run's folder, and the collector compacts a log only while it is the one reader.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

const NAP: Duration = Duration::from_millis(2);
const NAPS: usize = 500;

pub struct ReadLock(Option<File>);

impl ReadLock {
    pub fn on(directory: &Path) -> Self {
        let lock = Self(File::open(directory).ok());
        lock.share();
        lock
    }

    /// A replacement takes a moment. Whoever keeps the folder locked for longer is not replacing a log.
    fn share(&self) {
        if let Some(folder) = &self.0 {
            lock_shared(folder, NAPS);
        }
    }

    /// Does `work` unless there is another reader, or no way to tell.
    pub fn if_alone<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let alone = flock(self.0.as_ref()?, FlockOperation::NonBlockingLockExclusive);
        let done = alone.ok().map(|()| work());
        // Even an attempt that fails has given up the shared lock.
        self.share();
        done
    }
}

/// Takes a shared lock, and says whether it did. It waits at most that many naps for an exclusive one.
pub(super) fn lock_shared(file: &File, naps: usize) -> bool {
    for _ in 0..naps {
        match flock(file, FlockOperation::NonBlockingLockShared) {
            Err(Errno::WOULDBLOCK) => std::thread::sleep(NAP),
            locked => return locked.is_ok(),
        }
    }
    false
}
