//! Finds the forks that keep a dead process's memory on the card.
//!
//! A fork that has not called `exec` still maps its parent's log, which proves whose it is.

use std::collections::BTreeSet;
use std::fs;

use crate::run_directory::LogName;
use crate::{Domain, ForkHolder, ProcessKey, procfs};

/// The driver's device files, and what stands for them in the simulator.
const DRIVER_FILES: [&str; 2] = ["/dev/nvidia", "/sim.state"];

/// The processes whose logs `pid` has mapped: its own, and those that it inherited.
pub fn logs_mapped_by(domain: Domain, pid: u32) -> BTreeSet<ProcessKey> {
    // A main thread that has exited shows no mappings, while the other threads do.
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let mut maps = threads.filter_map(|thread| fs::read(thread.path().join("maps")).ok());
    let maps = maps.find(|maps| !maps.is_empty()).unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let names = maps.lines().filter_map(|line| LogName::parse(line.rsplit_once('/')?.1));
    names.filter(|(name, _)| name.domain == domain).map(|(name, _)| name.key).collect()
}

fn has_driver_open(pid: u32) -> bool {
    let open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    open.filter_map(|entry| fs::read_link(entry.path()).ok())
        .any(|path| DRIVER_FILES.iter().any(|part| path.to_string_lossy().contains(part)))
}

/// The fork holders of those processes. It reads all of `/proc`, unless there are none to ask of.
pub fn find(domain: Domain, owners: &BTreeSet<ProcessKey>) -> Vec<ForkHolder> {
    let Some(earliest) = owners.iter().map(|owner| owner.start_ticks).min() else {
        return Vec::new();
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all =
        entries.filter_map(|entry| procfs::stat(entry.file_name().to_str()?.parse().ok()?).ok());
    let forks = all.filter(|stat| stat.is_fork && !stat.ended && stat.key.start_ticks >= earliest);
    let mut fork_holders = Vec::new();
    for fork in forks.filter(|fork| has_driver_open(fork.key.pid)) {
        let mapped = logs_mapped_by(domain, fork.key.pid);
        for &of in mapped.intersection(owners).filter(|of| **of != fork.key) {
            fork_holders.push(ForkHolder { of, key: fork.key, name: procfs::title(&fork).0 });
        }
    }
    fork_holders
}

/// The ended processes that may have fork holders, from one census to the next.
#[derive(Default)]
pub struct EndedOwners(BTreeSet<ProcessKey>);

impl EndedOwners {
    pub fn look(
        &mut self,
        domain: Domain,
        ended: impl IntoIterator<Item = ProcessKey>,
    ) -> Vec<ForkHolder> {
        self.0.extend(ended);
        let fork_holders = find(domain, &self.0);
        self.0 = fork_holders.iter().map(|fork| fork.of).collect();
        fork_holders
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
