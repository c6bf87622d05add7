//! Creates this process's log in the run directory.

use rustix::io::Errno;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use gputrace_format::run_directory::{LOG_EXTENSION, LOST_EXTENSION, LogName};
use gputrace_format::{Domain, ProcessKey, Start, Writer};
use rustix::fs::{CWD, FileType, Mode};

use super::{lineage, procfs, settings};

pub struct Log {
    pub writer: Writer,
    pub key: ProcessKey,
    pub domain: Domain,
    path: PathBuf,
}

pub fn create() -> Option<Log> {
    let settings = settings::get();
    let start = describe_self();
    let (key, domain) = (start.key, start.domain);
    let named = |image| {
        settings.directory.join(LogName { domain, key, image }.with_extension(LOG_EXTENSION))
    };
    let path = (0..).map(named).find(|path| rustix::fs::stat(path).is_err())?;
    let created: io::Result<Writer> = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&settings.directory)
        .and_then(|()| Writer::join(&path, settings.cap, start));
    match created {
        Ok(writer) => Some(Log { writer, key, domain, path }),
        Err(cause) => {
            mark_lost(&path);
            settings.complain(&cause);
            None
        }
    }
}

/// An empty file needs neither a free block nor a free descriptor.
fn mark_lost(log: &Path) {
    let _ = rustix::fs::mknodat(
        CWD,
        log.with_extension(LOST_EXTENSION),
        FileType::RegularFile,
        Mode::RUSR,
        0,
    );
}

impl Log {
    /// A later process makes a deleted folder again, and what it then holds must not pass for the run.
    pub fn note_if_deleted(&self) {
        if rustix::fs::stat(&self.path).is_err_and(|cause| cause == Errno::NOENT) {
            mark_lost(&self.path);
        }
    }
}

fn describe_self() -> Start {
    let lineage = lineage::current();
    Start {
        key: lineage.key(),
        born: lineage.born,
        ancestors: lineage.ancestors(),
        root: lineage.root,
        ..procfs::describe_machine()
    }
}
