//! Creates this process's log in the run directory.

use std::fs::DirBuilder;
use std::hash::BuildHasher;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::time::SystemTime;

use foldhash::quality::FixedState;
use gputrace_format::run_directory::{LOG_EXTENSION, LOST_EXTENSION, LogName};
use gputrace_format::{Domain, ProcessKey, Record, Start, Time, Writer};
use rustix::fs::{CWD, FileType, Mode};

use super::{lineage, procfs, settings};

/// Address space for one log. The file takes only what is written.
const LIMIT: usize = 1 << 30;

pub struct Log {
    pub writer: Writer,
    pub key: ProcessKey,
    pub domain: Domain,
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
        .and_then(|()| Writer::create(&path, LIMIT, &Record::Start(Box::new(start))));
    match created {
        Ok(writer) => Some(Log { writer, key, domain }),
        Err(cause) => {
            // An empty file needs neither a free block nor a free descriptor.
            let lost = path.with_extension(LOST_EXTENSION);
            let _ = rustix::fs::mknodat(CWD, lost, FileType::RegularFile, Mode::RUSR, 0);
            settings.complain(&cause);
            None
        }
    }
}

fn describe_self() -> Start {
    let lineage = lineage::current();
    let mut buffer = [0; 64];
    let boot_id = procfs::read("/proc/sys/kernel/random/boot_id", &mut buffer).unwrap_or_default();
    let boot_id = String::from_utf8_lossy(boot_id).trim().to_owned();
    let namespace = rustix::fs::stat("/proc/self/ns/pid").map_or(0, |stat| stat.st_ino);
    let unix_nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    Start {
        key: lineage.key(),
        domain: Domain(FixedState::default().hash_one((&boot_id, namespace)) as u32),
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        boot_id,
        born: lineage.born,
        boot_unix_nanos: unix_nanos.saturating_sub(Time::now().0),
        ancestors: lineage.ancestors(),
        directory: std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned(),
        inherited_test: settings::get().inherited_test.clone(),
    }
}
