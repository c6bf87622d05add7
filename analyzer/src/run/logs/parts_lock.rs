//! Keeps the parts of logs from being deleted while somebody reads them.
//!
//! A reader holds a shared lock on the boot's file of counters, and a collector deletes only while it is
//! alone. A reader that follows a run lets go between its looks, so that it holds up nothing for long.

use std::fs::File;
use std::path::Path;

use gputrace_format::run_directory::{COUNTERS_EXTENSION, of_boot};
use rustix::fs::{FlockOperation, flock};

use super::readers::lock_shared;

const NAPS: usize = 2500;

/// It is held until it is dropped.
pub struct PartsLock(#[expect(dead_code)] File);

impl PartsLock {
    /// `None` where no collector can delete anything either, as in a copy without that file.
    pub fn share(directory: &Path, boot: &str) -> Option<Self> {
        Self::share_file(&directory.join(of_boot(boot, COUNTERS_EXTENSION)))
    }

    pub fn share_each_boots(directory: &Path) -> Vec<Self> {
        let paths = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let paths =
            paths.filter(|path| path.extension().is_some_and(|it| it == COUNTERS_EXTENSION));
        paths.filter_map(|path| Self::share_file(&path)).collect()
    }

    fn share_file(path: &Path) -> Option<Self> {
        // A pipe would keep us waiting.
        let file = File::open(Some(path).filter(|path| path.is_file())?).ok()?;
        // Deleting takes a moment. A collector that has been stopped in the middle is not waited for.
        lock_shared(&file, NAPS).then_some(Self(file))
    }

    /// `None` if there is a reader, or no way to tell.
    pub fn alone(directory: &Path, boot: &str) -> Option<Self> {
        // NFS gives such a lock only on a file that is open for writing.
        let path = directory.join(of_boot(boot, COUNTERS_EXTENSION));
        let file = File::options().read(true).write(true).open(path).ok()?;
        flock(&file, FlockOperation::NonBlockingLockExclusive).ok().map(|()| Self(file))
    }
}
