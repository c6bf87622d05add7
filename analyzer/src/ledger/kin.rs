//! What became of a process's parent, and of the run that started it.

use foldhash::HashMap;
use gputrace_format::{Living, Time};

use super::holdings::Holdings;
use super::{Identity, Ledger, Process, ProcessId};

#[derive(Default)]
pub struct Kin {
    /// When it was first seen with another parent, and that parent's pid.
    pub adopted: Option<(Time, u32)>,
    /// When the command that began its line was known to have ended.
    pub run_ended: Option<Time>,
    /// What it held as it ended, if that was after the run's end.
    pub last_holdings: Holdings,
    /// It stands for a fork that has no part in the run but to keep that process's memory.
    pub heir_of: Option<ProcessId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    Exit(Option<i32>),
    Signal(i32),
}

#[derive(Clone, Copy)]
pub struct End {
    /// It had ended by then.
    pub at: Time,
    pub manner: Option<Manner>,
    /// The time is that of the end itself, not of a later look.
    pub is_exact: bool,
}

/// Of traced processes, and of their parents and roots.
pub type Ends = HashMap<Identity, End>;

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
}

impl Ledger {
    pub(super) fn note_end(&mut self, identity: Identity, manner: Option<Manner>) {
        let end = End { at: self.now, manner, is_exact: manner.is_some() };
        if let Some(known) = self.ends.get_mut(&identity) {
            known.manner = manner.or(known.manner);
            return;
        }
        self.ends.insert(identity, end);
        // A child that was handed only the preload and the folder takes itself for a root.
        let own = self.by_identity.get(&identity).map(|id| &self.processes[*id]);
        let is_root = own.is_some_and(|process| process.root() == identity);
        self.end_run(|process| {
            process.root() == identity || (is_root && process.line().any(|it| it == identity))
        });
    }

    pub(super) fn end_run(&mut self, is_part: impl Fn(&Process) -> bool) {
        for id in &self.living {
            let process = &mut self.processes[*id];
            if is_part(process) {
                process.kin.run_ended.get_or_insert(self.now);
            }
        }
    }

    pub(super) fn note_parent(&mut self, id: ProcessId, living: Living) {
        let process = &mut self.processes[id];
        let first = process.start.ancestors.first();
        if living.parent != 0 && first.is_some_and(|parent| parent.key.pid != living.parent) {
            process.kin.adopted.get_or_insert((self.now, living.parent));
        }
    }

    /// Call as a program ends, while it still holds its memory.
    pub(super) fn note_outliver(&mut self, id: ProcessId) {
        if self.processes[id].kin.run_ended.is_some() {
            let holdings = self.holdings(|holder| holder == id).remove(&id);
            self.processes[id].kin.last_holdings = holdings.unwrap_or_default();
        }
    }

    pub fn parents_end(&self, process: &Process) -> Option<End> {
        let recorded = process.line().nth(1).and_then(|parent| self.ends.get(&parent)).copied();
        let seen = process.kin.adopted.map(|(at, _)| at);
        match (recorded, seen) {
            (Some(end), Some(at)) if at < end.at => Some(End { at, ..end }),
            _ => recorded.or(seen.map(|at| End { at, manner: None, is_exact: false })),
        }
    }
}
