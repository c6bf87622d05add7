//! What became of a process's parent, and of the run that started it.

use gputrace_format::Time;

use super::{Process, Processes};
use crate::ledger::ProcessId;
use crate::run::Identity;

#[derive(Default)]
pub struct Parentage {
    /// When the process was first seen with another parent, and that parent's pid.
    pub adopted: Option<(Time, u32)>,
    /// When the command that the process descends from was known to have ended.
    pub run_ended: Option<Time>,
    /// The process is a fork that has no part in the run but to keep that other process's memory.
    pub fork_of: Option<ProcessId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    Exit(Option<i32>),
    Signal(i32),
}

#[derive(Clone, Copy)]
pub struct End {
    /// The process had ended by then.
    pub at: Time,
    pub manner: Option<Manner>,
    /// The time is that of the end itself, not of a later look.
    pub is_exact: bool,
}

impl Manner {
    /// From a status as `waitpid` gives it.
    pub fn of(status: i32) -> Self {
        match status & 0x7f {
            0 => Self::Exit(Some(status >> 8 & 0xff)),
            signal => Self::Signal(signal),
        }
    }
}

impl Process {
    pub fn root(&self) -> Identity {
        (self.start.domain, self.start.root)
    }

    /// The process itself, then its ancestors.
    pub fn lineage(&self) -> impl Iterator<Item = Identity> + '_ {
        let ancestors = self.start.ancestors.iter().map(|it| (self.start.domain, it.key));
        std::iter::once(self.identity()).chain(ancestors)
    }

    /// A process also descends from itself.
    pub fn descends_from(&self, ancestor: Identity) -> bool {
        self.lineage().any(|identity| identity == ancestor)
    }

    pub(in crate::ledger) fn note_parent(&mut self, pid: u32, now: Time) {
        if pid != 0 && self.start.ancestors.first().is_some_and(|parent| parent.key.pid != pid) {
            self.parentage.adopted.get_or_insert((now, pid));
        }
    }
}

impl Processes {
    pub fn end_of(&self, identity: Identity) -> Option<End> {
        self.ends.get(&identity).copied()
    }

    /// When and how the process ended, if its exit code or its signal is known.
    pub fn ending_of(&self, identity: Identity) -> Option<(Time, Manner)> {
        let seen = self.end_of(identity).and_then(|end| Some((end.at, end.manner?)));
        let own = self.latest(identity).and_then(|process| process.failing_exit);
        let own = own.map(|(at, code)| (at, Manner::Exit(Some(code))));
        seen.filter(|(_, manner)| *manner != Manner::Exit(None)).or(own)
    }

    pub fn parents_end(&self, process: &Process) -> Option<End> {
        let recorded = process.lineage().nth(1).and_then(|parent| self.end_of(parent));
        let seen = process.parentage.adopted.map(|(at, _)| at);
        match (recorded, seen) {
            (Some(end), Some(at)) if at < end.at => Some(End { at, ..end }),
            _ => recorded.or(seen.map(|at| End { at, manner: None, is_exact: false })),
        }
    }

    /// The parents and roots of the processes after the first `met`, which then counts these too.
    /// Such relatives need have no log, and their ends make orphans.
    pub fn new_relatives(&self, met: &mut usize) -> impl Iterator<Item = Identity> + use<'_> {
        let new = self.all.values().skip(std::mem::replace(met, self.all.values().len()));
        let traced = new.filter(|process| !process.is_collector);
        traced.flat_map(|process| process.lineage().skip(1).take(1).chain([process.root()]))
    }

    pub(in crate::ledger) fn note_end(
        &mut self,
        identity: Identity,
        manner: Option<Manner>,
        now: Time,
    ) {
        if let Some(known) = self.ends.get_mut(&identity) {
            known.manner = manner.or(known.manner);
            return;
        }
        self.ends.insert(identity, End { at: now, manner, is_exact: manner.is_some() });
        // A child that was handed only the preload and the folder takes itself for a root.
        let is_root = self.latest(identity).is_some_and(|process| process.root() == identity);
        self.end_run(now, |process| {
            process.root() == identity || (is_root && process.descends_from(identity))
        });
    }

    pub(in crate::ledger) fn end_run(&mut self, now: Time, is_part: impl Fn(&Process) -> bool) {
        for id in &self.living {
            let process = &mut self.all[*id];
            if is_part(process) {
                process.parentage.run_ended.get_or_insert(now);
            }
        }
    }
}
