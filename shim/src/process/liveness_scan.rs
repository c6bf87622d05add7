//! Which processes of the run live. A killed engine and an abandoned one leave the same log, so
//! someone else has to look.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use gputrace_format::fork_holders::EndedOwners;
use gputrace_format::run_directory::{LogName, settled};
use gputrace_format::{Census, Living, ProcessKey, Time};
use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::Result;

use super::log::Log;
use super::{lineage, procfs, settings};

#[derive(Default)]
pub struct LivenessScan {
    alive: BTreeSet<ProcessKey>,
    ended: BTreeSet<ProcessKey>,
    ended_owners: EndedOwners,
    /// How many had ended when `has_been_alone` was last asked.
    ended_before: usize,
    /// The directory's time stamp, once a listing is known to be up to date with it.
    listed: Option<SystemTime>,
}

impl LivenessScan {
    /// `None` when there is no telling, or nobody to tell of.
    pub fn census(&mut self, log: &Log) -> Option<Census> {
        let began = Time::now();
        self.list_logs(log).ok()?;
        if self.alive.is_empty() && self.ended_owners.is_empty() {
            return None;
        }
        procfs::own_stat()?;
        let mut alive = Vec::new();
        let mut ended = Vec::new();
        for key in std::mem::take(&mut self.alive) {
            match Living::look(key) {
                Some(living) => alive.push(living),
                None => ended.push(key),
            }
        }
        self.alive.extend(alive.iter().map(|living| living.key));
        self.ended.extend(&ended);
        Some(Census { began, alive, fork_holders: self.ended_owners.look(log.domain, ended) })
    }

    /// Whether no other process of the run has lived since the last call.
    pub fn has_been_alone(&mut self, log: &Log) -> bool {
        let before = std::mem::replace(&mut self.ended_before, self.ended.len());
        self.list_logs(log).is_ok()
            && self.alive.is_empty()
            && self.ended_owners.is_empty()
            && before == self.ended.len()
    }

    fn list_logs(&mut self, log: &Log) -> Result<()> {
        let directory = &settings::get().directory;
        let stat = rustix::fs::stat(directory)?;
        let age = Duration::new(stat.st_mtime as u64, stat.st_mtime_nsec as u32);
        let stamp = SystemTime::UNIX_EPOCH.checked_add(age).unwrap_or(SystemTime::UNIX_EPOCH);
        if self.listed == Some(stamp) {
            return Ok(());
        }
        log.note_if_deleted();
        let listed = settled(stamp);
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        for entry in Dir::new(rustix::fs::open(directory, flags, Mode::empty())?)? {
            if let Some((name, _)) = LogName::parse(&entry?.file_name().to_string_lossy())
                && name.domain == log.domain
                && name.key != log.key
                && !self.ended.contains(&name.key)
            {
                self.alive.insert(name.key);
            }
        }
        self.listed = listed;
        Ok(())
    }
}

/// Judges by the logs' names alone, so a younger process of another line counts too.
pub fn has_living_descendant() -> bool {
    let own = lineage::current().key();
    let entries = std::fs::read_dir(&settings::get().directory).into_iter().flatten().flatten();
    let keys = entries.filter_map(|entry| Some(LogName::parse(entry.file_name().to_str()?)?.0.key));
    keys.filter(|key| *key != own && key.start_ticks >= own.start_ticks).any(procfs::lives)
}
