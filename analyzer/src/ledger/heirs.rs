//! Forks that keep a dead process's memory through the descriptors that they inherited.

use gputrace_format::{Ancestor, Census, Domain, Heir, Start};

use super::kin::Kin;
use super::{Ledger, Process, ProcessId};

impl Ledger {
    /// Call before the census ends any process: a new heir takes over what its owner still holds.
    pub(super) fn meet_heirs(&mut self, domain: Domain, census: &Census) {
        let known: Vec<_> =
            self.living().filter_map(|(id, heir)| Some((id, heir.kin.heir_of?))).collect();
        let is_listed = |ledger: &Self, (id, of): (ProcessId, ProcessId), heir: &Heir| {
            (heir.key, heir.of) == (ledger.processes[id].start.key, ledger.processes[of].start.key)
        };
        for heir in &census.heirs {
            if !known.iter().any(|pair| is_listed(self, *pair, heir)) {
                self.begin_heir(domain, heir);
            }
        }
        for (id, of) in known {
            let is_there = census.heirs.iter().any(|heir| is_listed(self, (id, of), heir));
            let process = &mut self.processes[id];
            if process.start.domain != domain || census.began < process.first_seen {
                continue;
            }
            // An owner that is exiting names its heirs while others still see it alive.
            if is_there {
                process.last_seen = census.began;
            } else if census.find(self.processes[of].start.key).is_none() {
                self.end_program(id);
            }
        }
    }

    fn begin_heir(&mut self, domain: Domain, heir: &Heir) {
        let Some(&of) = self.by_identity.get(&(domain, heir.of)) else { return };
        let owner = &self.processes[of];
        if owner.ended.is_some() || owner.tally.devices.is_empty() {
            return;
        }
        let parent = Ancestor { key: heir.of, name: owner.name.clone(), arguments: Vec::new() };
        let ancestors = [parent].into_iter().chain(owner.start.ancestors.clone()).collect();
        let mut process = Process {
            start: Start { key: heir.key, ancestors, ..owner.start.clone() },
            name: heir.name.clone(),
            first_seen: self.now,
            last_seen: self.now,
            kin: Kin { heir_of: Some(of), run_ended: owner.kin.run_ended, ..Kin::default() },
            ..Process::default()
        };
        process.started_by = owner.started_by.clone().or_else(|| self.owner_now(of));
        let id = self.processes.push(process);
        self.living.insert(id);
        for block in self.blocks_of(of) {
            self.retain(block, id);
        }
    }
}
