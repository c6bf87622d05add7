//! Forks that keep a dead process's memory through the descriptors that they inherited.

use gputrace_format::{Ancestor, Census, Domain, ForkHolder, Start};

use super::{Ledger, Process, ProcessId, View};

impl Ledger {
    /// Call this before the census ends any process: a new fork takes over what its owner still holds.
    pub(super) fn meet_fork_holders(
        &mut self,
        domain: Domain,
        census: &Census,
        view: &mut impl View,
    ) {
        let forks = self.processes.living();
        let known: Vec<_> =
            forks.filter_map(|(id, fork)| Some((id, fork.parentage.fork_of?))).collect();
        let is_listed = |ledger: &Self, (id, of): (ProcessId, ProcessId), fork: &ForkHolder| {
            (fork.key, fork.of) == (ledger.processes[id].start.key, ledger.processes[of].start.key)
        };
        for fork in &census.fork_holders {
            if !known.iter().any(|pair| is_listed(self, *pair, fork)) {
                self.begin_fork_holder(domain, fork);
            }
        }
        for (id, of) in known {
            let is_there = census.fork_holders.iter().any(|fork| is_listed(self, (id, of), fork));
            let process = self.processes.edit(id);
            if process.start.domain != domain || census.began < process.first_seen {
                continue;
            }
            // An owner that is exiting names its forks while other observers still see it alive.
            if is_there {
                process.last_seen = census.began;
            } else if census.find(self.processes[of].start.key).is_none() {
                self.end_program(id, view);
            }
        }
    }

    fn begin_fork_holder(&mut self, domain: Domain, fork: &ForkHolder) {
        let Some(owner) = self.processes.latest((domain, fork.of)) else { return };
        let of = owner.id;
        if owner.ended.is_some() || self.blocks[of].tally.devices.is_empty() {
            return;
        }
        let parent = Ancestor { key: fork.of, name: owner.name.clone(), arguments: Vec::new() };
        let ancestors = [parent].into_iter().chain(owner.start.ancestors.clone()).collect();
        let start = Start { key: fork.key, ancestors, ..owner.start.clone() };
        let mut process = Process::new(start, self.now);
        process.name.clone_from(&fork.name);
        process.parentage.fork_of = Some(of);
        process.parentage.run_ended = owner.parentage.run_ended;
        process.started_by = owner.started_by.or_else(|| self.owner_now(of));
        let id = self.add_process(process, None);
        self.blocks.share_all(of, id);
    }
}
