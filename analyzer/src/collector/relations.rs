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
        let relation = self.look_into(&stat, descends);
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

    fn look_into(&self, stat: &Stat, descends: bool) -> Relation {
        let (pid, name) = (stat.key.pid, String::from_utf8_lossy(&stat.name).into_owned());
        let start_ticks = stat.key.start_ticks;
        let Ok(maps) = std::fs::read(format!("/proc/{pid}/maps")) else {
            return if descends {
                Relation::Untraced { name, start_ticks }
            } else {
                Relation::Foreign { name }
            };
        };
        let maps = String::from_utf8_lossy(&maps);
        let ours =
            [DIRECTORY_VARIABLE.as_bytes(), b"=", self.directory.as_os_str().as_bytes()].concat();
        let variables = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        let is_member = descends || variables.split(|byte| *byte == 0).any(|entry| entry == ours);
        let directory = self.directory.canonicalize().unwrap_or_default();
        let is_elsewhere = |line: &str| {
            line.ends_with(LOG_EXTENSION) && !line.contains(&*directory.to_string_lossy())
        };
        match () {
            () if !maps.contains("/libcuda") && !maps.contains("/dev/nvidia") => {
                Relation::Unmatched
            }
            () if !is_member => Relation::Foreign { name },
            // Its first call has not returned yet.
            () if maps.contains(SHIM_NAME) && !maps.lines().any(is_elsewhere) => Relation::Traced,
            () => Relation::Untraced { name, start_ticks },
        }
    }
}
