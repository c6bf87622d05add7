//! Finds a run's logs, whether they are finished or still growing.

mod bookmarks;
mod merge;
mod parts_lock;
mod past;
mod progress;
mod readers;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use gputrace_format::run_directory::{LOG_EXTENSION, LOST_EXTENSION, LogName, part_of, settled};
use gputrace_format::{LogFiles, OpenError, Reader, Record, Time};

use super::{Event, Identity, LogId};
pub use parts_lock::PartsLock;
#[cfg(test)]
pub use past::replay;

pub struct Logs {
    directory: PathBuf,
    pub lock: readers::ReadLock,
    seen: HashSet<OsString>,
    open: BTreeMap<LogId, Log>,
    /// The directory's time stamp, once a listing is known to be up to date with it.
    listed: Option<SystemTime>,
    /// The boot whose logs are read, since another's clock is not its own. By default, the first.
    boot: Option<String>,
    /// All that were met.
    boots: BTreeSet<String>,
    /// The names of the logs that a collector saw.
    expected: BTreeSet<String>,
    /// The names of the logs that have been taken in, by their ids.
    names: Vec<String>,
    /// It is read once the boot is known.
    past: Option<past::PastFile>,
    parts_lock: Option<PartsLock>,
}

struct Log {
    reader: Reader<LogFiles>,
    /// `None` for a collector's log.
    writer: Option<Identity>,
    next: Option<(Time, Record)>,
    /// Its writer may still append.
    is_live: bool,
}

impl Logs {
    pub fn new(directory: &Path) -> Self {
        Self {
            directory: directory.to_owned(),
            lock: readers::ReadLock::on(directory),
            seen: HashSet::new(),
            open: BTreeMap::new(),
            listed: None,
            boot: None,
            boots: BTreeSet::new(),
            expected: BTreeSet::new(),
            names: Vec::new(),
            past: None,
            parts_lock: None,
        }
    }

    pub fn of_boot(self, boot: &str) -> Self {
        Self { boot: Some(boot.to_owned()), ..self }
    }

    pub fn other_boots(&self) -> impl Iterator<Item = &String> {
        self.boots.iter().filter(|boot| Some(*boot) != self.boot.as_ref())
    }

    /// Opens the logs that are new since the last call. Gives the writer and the name of each new
    /// file, finished or not.
    pub fn discover(&mut self, take: &mut impl FnMut(Event)) -> Result<Vec<(Identity, String)>> {
        self.read_past(take)?;
        let unreadable = || format!("cannot read {}", self.directory.display());
        let stamp = self
            .directory
            .metadata()
            .and_then(|found| found.modified())
            .with_context(unreadable)?;
        let mut writers = Vec::new();
        if self.listed == Some(stamp) {
            return Ok(writers);
        }
        self.listed = settled(stamp);
        let entries = std::fs::read_dir(&self.directory).with_context(unreadable)?;
        let names = entries.flatten().map(|entry| entry.file_name());
        let mut names: Vec<_> = names.filter(|name| !self.seen.contains(name)).collect();
        names.retain(|name| part_of(&name.to_string_lossy()).is_none());
        names.sort();
        for name in names {
            let path = self.directory.join(&name);
            let shown = name.to_string_lossy().into_owned();
            let writer = LogName::parse(&shown).map(|(name, _)| (name.domain, name.key));
            self.seen.insert(name);
            writers.extend(writer.map(|writer| (writer, shown.clone())));
            match (path.extension().and_then(|extension| extension.to_str()), writer) {
                (Some(LOG_EXTENSION), _) if path.is_file() => {
                    match Reader::open(LogFiles::new(path.clone())) {
                        Ok(mut reader) => {
                            // A log gets its name only once its first record is in it.
                            let Ok((time, Record::Start(start))) = reader.read() else {
                                let cause = "its first record is damaged";
                                take(Event::Unreadable(format!(
                                    "{shown} was skipped because {cause}"
                                )));
                                continue;
                            };
                            self.boots.insert(start.boot_id.clone());
                            if *self.boot.get_or_insert_with(|| start.boot_id.clone())
                                == start.boot_id
                            {
                                let next = Some((time, Record::Start(start)));
                                let log = Log { reader, writer, next, is_live: true };
                                self.read_past(take)?;
                                self.add(shown, log);
                            }
                        }
                        Err(cause @ OpenError::Newer { .. }) => {
                            bail!("cannot read {}: {cause}", path.display())
                        }
                        // A collector has just deleted it, since the past has all of it.
                        Err(_) if !path.exists() => {}
                        Err(cause) => {
                            take(Event::Unreadable(format!("{shown} was skipped because {cause}")))
                        }
                    }
                }
                (Some(LOST_EXTENSION), Some((_, key))) => {
                    take(Event::Unreadable(format!(
                        "the log of pid {} could not be created, or was deleted",
                        key.pid
                    )));
                }
                _ => {}
            }
        }
        Ok(writers)
    }

    /// Notes each log that a collector saw and that is no longer there, unless its writer said so.
    fn note_absent(&self, take: &mut impl FnMut(Event)) {
        for name in &self.expected {
            let Some((log, _)) = LogName::parse(name) else { continue };
            let is_there = |ending| self.directory.join(log.with_extension(ending)).exists();
            let is_compacted = self.in_past(name).is_some_and(|(_, bookmark)| bookmark.is_none());
            if !is_compacted && !is_there(LOG_EXTENSION) && !is_there(LOST_EXTENSION) {
                let pid = log.key.pid;
                take(Event::Unreadable(format!("{name}, the log of pid {pid}, is gone")));
            }
        }
    }

    /// Whether any of that process's logs has not been read to its end.
    pub fn is_reading(&self, writer: Identity) -> bool {
        self.open.values().any(|log| log.writer == Some(writer))
    }

    /// Whether a call that is still under way hides later records of that process.
    pub fn is_behind(&self, writer: Identity) -> bool {
        self.open
            .values()
            .any(|log| log.writer == Some(writer) && log.next.is_none() && log.reader.is_behind())
    }
}
