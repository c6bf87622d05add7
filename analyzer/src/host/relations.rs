//! What a pid in NVML's list is to this run. In a container the list may hold the host's pids,
//! which here belong to nobody, or to somebody else.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use gputrace_format::procfs::{self, Name, Stat};
use gputrace_format::run_directory::{DIRECTORY_VARIABLE, LOG_EXTENSION};
use gputrace_format::{ProcessKey, Relation};

use crate::libraries::SHIM_NAME;

/// The processes that the collector's main thread knows to be the run's.
#[derive(Default)]
pub struct Members {
    pub owners: BTreeSet<ProcessKey>,
    /// All that ever had a log.
    pub traced: BTreeSet<ProcessKey>,
}

pub struct Relations {
    directory: PathBuf,
    members: Arc<Mutex<Members>>,
    known: HashMap<(ProcessKey, Name), Relation>,
}

impl Relations {
    pub fn new(directory: PathBuf, members: Arc<Mutex<Members>>) -> Self {
        Self { directory, members, known: HashMap::new() }
    }

    pub fn of(&mut self, pid: u32) -> Relation {
        let Ok(members) = self.members.lock() else { return Relation::Unmatched };
        let with_pid =
            ProcessKey { pid, start_ticks: 0 }..=ProcessKey { pid, start_ticks: u64::MAX };
        let stat = match procfs::stat(pid) {
            Ok(stat) if members.traced.contains(&stat.key) => return Relation::Traced,
            Ok(stat) => stat,
            Err(_) if members.traced.range(with_pid).next().is_some() => return Relation::Traced,
            // It may have ended since NVML answered.
            Err(_) => return self.last_known(pid),
        };
        let entry = (stat.key, stat.name.clone());
        if let Some(known) = self.known.get(&entry) {
            return known.clone();
        }
        let mut line =
            std::iter::successors(procfs::stat(pid).ok(), |child| procfs::stat(child.parent).ok())
                .take(256);
        let descends = line.any(|ancestor| {
            members.owners.contains(&ancestor.key) || members.traced.contains(&ancestor.key)
        });
        drop(members);
        let Some(relation) = self.look_into(&stat, descends) else { return self.last_known(pid) };
        if matches!(relation, Relation::Foreign { .. } | Relation::Untraced { .. }) {
            self.known.insert(entry, relation.clone());
        }
        relation
    }

    fn last_known(&self, pid: u32) -> Relation {
        let known = self
            .known
            .iter()
            .filter(|((key, _), _)| key.pid == pid)
            .max_by_key(|((key, _), _)| *key);
        known.map_or(Relation::Unmatched, |(_, relation)| relation.clone())
    }

    /// `None` if the process ended while it was read.
    fn look_into(&self, stat: &Stat, descends: bool) -> Option<Relation> {
        let (pid, name) = (stat.key.pid, String::from_utf8_lossy(&stat.name).into_owned());
        let start_ticks = stat.key.start_ticks;
        // The variables are read first, so that a whole list of mappings vouches for them too.
        let variables = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        let maps = match std::fs::read(format!("/proc/{pid}/maps")) {
            Ok(maps) => maps,
            Err(_) if !procfs::lives(stat.key) => return None,
            Err(_) if descends => return Some(Relation::Untraced { name, start_ticks }),
            Err(_) => return Some(Relation::Foreign { name }),
        };
        let ours =
            [DIRECTORY_VARIABLE.as_bytes(), b"=", self.directory.as_os_str().as_bytes()].concat();
        let is_member = descends || variables.split(|byte| *byte == 0).any(|entry| entry == ours);
        let directory = self.directory.canonicalize().unwrap_or_default();
        let mapped = Mapped::of(&String::from_utf8_lossy(&maps), &directory.to_string_lossy())?;
        Some(match mapped {
            Mapped::NoDriver => Relation::Unmatched,
            _ if !is_member => Relation::Foreign { name },
            // The collector has not met its log yet.
            Mapped::TracedDriver => Relation::Traced,
            Mapped::Driver => Relation::Untraced { name, start_ticks },
        })
    }
}

/// What a process's mappings say of it.
#[derive(Debug, PartialEq)]
enum Mapped {
    NoDriver,
    Driver,
    /// It has gputrace's library too, and writes to no other run.
    TracedDriver,
}

impl Mapped {
    /// `None` if the list is cut short, as it is with no error when the process ends while the list
    /// is read. Every library is listed before the stack.
    fn of(maps: &str, directory: &str) -> Option<Self> {
        let is_elsewhere = |line: &str| line.ends_with(LOG_EXTENSION) && !line.contains(directory);
        maps.contains("[stack]").then(|| match () {
            () if !maps.contains("/libcuda") && !maps.contains("/dev/nvidia") => Self::NoDriver,
            () if maps.contains(SHIM_NAME) && !maps.lines().any(is_elsewhere) => Self::TracedDriver,
            () => Self::Driver,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_mappings_that_is_cut_short_says_nothing() {
        let lines = ["/bin/python", "/lib/libcuda.so.1", "/lib/libgputrace.so", "[stack]"];
        for count in 0..lines.len() {
            assert_eq!(Mapped::of(&lines[..count].join("\n"), "/run"), None);
        }
        assert_eq!(Mapped::of(&lines.join("\n"), "/run"), Some(Mapped::TracedDriver));
        assert_eq!(Mapped::of("/lib/libcuda.so.1\n[stack]", "/run"), Some(Mapped::Driver));
    }
}
