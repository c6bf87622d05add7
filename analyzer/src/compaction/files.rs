//! The two steps in which a compaction changes a run's folder. A kill before the first leaves the run
//! as it was, and one after it leaves only files that nobody reads.

use std::collections::BTreeMap;
use std::fs::{File, read_dir, remove_file};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use gputrace_format::past::Past;
use gputrace_format::run_directory::{COLLECTOR_PREFIX, LogName, PAST_EXTENSION, of_boot, part_of};
use gputrace_format::{Counters, LogFiles, procfs};

use crate::run::PartsLock;

/// How the name of a past that is still being written begins.
fn unfinished(boot: &str) -> String {
    format!(".tmp{}.", of_boot(boot, PAST_EXTENSION))
}

/// The parts will be deleted on the strength of this file, so it has to outlast a loss of power too.
pub fn put_in_force(directory: &Path, boot: &str, past: &Past) -> Result<()> {
    let file = tempfile::Builder::new().prefix(&unfinished(boot)).tempfile_in(directory)?;
    file.as_file().write_all(&past.encode())?;
    file.as_file().sync_all()?;
    file.persist(directory.join(of_boot(boot, PAST_EXTENSION)))?;
    // Some file systems cannot sync a folder.
    let _ = File::open(directory).and_then(|folder| folder.sync_all());
    Ok(())
}

/// Deletes what the past in force has no more need of. Says `false` if a reader may still need it.
pub fn delete_passed(directory: &Path, boot: &str, counters: &Counters) -> bool {
    let path = directory.join(of_boot(boot, PAST_EXTENSION));
    if !path.exists() {
        return true;
    }
    let Some(_alone) = PartsLock::alone(directory, boot) else { return false };
    let Some(past) = std::fs::read(path).ok().and_then(|bytes| Past::decode(&bytes).ok()) else {
        return true;
    };
    // How many of each log's parts are passed. `None` stands for the whole log.
    let passed = past.logs.iter().map(|(name, bookmark)| {
        let mut files = LogFiles::new(directory.join(name));
        (&name[..], bookmark.as_ref().map(|it| files.parts_before(it.offset()).unwrap_or(0)))
    });
    let passed: BTreeMap<_, _> = passed.collect();
    for entry in read_dir(directory).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_passed = match part_of(&name) {
            Some((log, number)) => {
                passed.get(&log[..]).is_some_and(|parts| parts.is_none_or(|parts| number < parts))
            }
            // A process that has given up recording still needs its log's name.
            None => {
                passed.get(&name[..]) == Some(&None)
                    && !LogName::parse(&name).is_some_and(|(log, _)| procfs::lives(log.key))
            }
        };
        let size = entry.metadata().map_or(0, |file| file.len());
        let is_doomed = is_passed || name.starts_with(&unfinished(boot));
        let was_removed = is_doomed && remove_file(entry.path()).is_ok();
        if was_removed && is_passed && !name.starts_with(COLLECTOR_PREFIX) {
            counters.give_back(size as usize);
        }
    }
    true
}
