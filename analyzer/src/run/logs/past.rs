//! Reads what compaction kept of the older records, which comes before all that the logs still have.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use gputrace_format::past::{Entry, Past, PastError};
use gputrace_format::run_directory::{PAST_EXTENSION, of_boot};
use gputrace_format::{Ending, OpenError, Time};

use crate::run::{Compacted, Event, LogId};

/// Differs between any two pasts that a reader can meet one after the other.
type Stamp = Option<(u64, i64, i64, u64)>;

pub struct PastFile {
    path: PathBuf,
    stamp: Stamp,
    /// Empty if the run has never been compacted.
    pub past: Past,
    /// All of it could be read, as far as it has been.
    pub is_sound: bool,
}

fn stamp_of(path: &Path) -> Stamp {
    path.metadata().ok().map(|file| (file.ino(), file.mtime(), file.mtime_nsec(), file.len()))
}

impl PastFile {
    pub fn read(directory: &Path, boot: &str, take: &mut impl FnMut(Event)) -> Result<Self> {
        let name = of_boot(boot, PAST_EXTENSION);
        let path = directory.join(&name);
        // If the file is replaced after this, it only seems out of date once too often.
        let stamp = stamp_of(&path);
        let past = match std::fs::read(&path).map(|bytes| Past::decode(&bytes)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Past::default()),
            Ok(Err(cause @ PastError::Header(OpenError::Newer { .. }))) => {
                bail!("cannot read {}: {cause}", path.display())
            }
            Ok(decoded) => decoded.map_err(|cause| cause.to_string()),
            Err(cause) => Err(cause.to_string()),
        };
        if let Err(cause) = &past {
            take(Event::Unreadable(format!("{name} was skipped because {cause}")));
        }
        Ok(Self { path, stamp, is_sound: past.is_ok(), past: past.unwrap_or_default() })
    }

    pub fn is_current(&self) -> bool {
        stamp_of(&self.path) == self.stamp
    }

    /// Passes on its entries, the first time that it is called.
    pub fn replay(&mut self, take: &mut impl FnMut(Event)) {
        if !replay(&self.past, take) {
            let name = self.path.file_name().unwrap_or_default().display();
            take(Event::Unreadable(format!(
                "{name} has a record that this gputrace does not know"
            )));
            self.is_sound = false;
        }
        self.past.drop_entries();
    }
}

/// Says whether all the entries made sense.
pub fn replay(past: &Past, take: &mut impl FnMut(Event)) -> bool {
    let (mut now, mut is_whole) = (None, true);
    for next in past.entries() {
        let is_known = |entry: &Entry| entry.log().is_none_or(|log| log < past.logs.len());
        let Some((time, entry)) = next.filter(|(_, entry)| is_known(entry)) else {
            is_whole = false;
            break;
        };
        if now.replace(time).is_none() {
            take(Event::Compacted(time, Compacted::Begin));
        }
        pass_on(time, entry, take);
    }
    now.inspect(|now| take(Event::Compacted(*now, Compacted::End)));
    is_whole
}

fn pass_on(time: Time, entry: Entry, take: &mut impl FnMut(Event)) {
    let id = |log: u32| LogId(log as usize);
    let compacted = match entry {
        Entry::Record(log, record) => return take(Event::Records(id(log), &[(time, record)])),
        Entry::End(log, None) => return take(Event::End(id(log), Ending::Whole)),
        Entry::End(log, Some((at, dropped))) => {
            return take(Event::End(id(log), Ending::Stopped { at, dropped }));
        }
        Entry::Exact => Compacted::Exact,
        Entry::Skipped(log, skipped) => Compacted::Skipped(id(log), skipped),
        Entry::Omitted(log, call, origin, count) => {
            Compacted::Omitted(id(log), call, origin, count)
        }
    };
    take(Event::Compacted(time, compacted));
}
