//! The traced programs, and which of them live.

mod parentage;

use std::collections::BTreeSet;
use std::ops::Deref;

use foldhash::HashMap;
use gputrace_format::{Origin, Start, Time, procfs};

use super::stacks::Definitions;
use super::{DeviceId, Owner, ProcessId, StackRef, Table};
use crate::run::{Identity, LogId};
use parentage::Parentage;
pub use parentage::{End, Manner};

#[derive(Default)]
pub struct Processes {
    all: Table<ProcessId, Process>,
    by_log: HashMap<LogId, ProcessId>,
    /// The latest program of each process.
    by_identity: HashMap<Identity, ProcessId>,
    living: BTreeSet<ProcessId>,
    /// The ends of traced processes, and of their parents and roots.
    ends: HashMap<Identity, End>,
}

#[derive(Default)]
pub struct Process {
    pub id: ProcessId,
    pub start: Start,
    pub name: String,
    pub arguments: Vec<String>,
    /// Python's version, and whether its frames could be read.
    pub python: Option<(String, bool)>,
    pub is_collector: bool,
    /// When its log began, and the last time that it is known to have lived.
    pub first_seen: Time,
    pub last_seen: Time,
    /// When it was known to have ended.
    pub ended: Option<Time>,
    /// Its log does not tell the rest, so what it held is of unknown fate.
    pub lost: bool,
    pub started_by: Option<Owner>,
    pub parentage: Parentage,
    /// The time of its last record about memory.
    pub last_change: Time,
    /// When it said that it was exiting with a code other than 0, and that code.
    pub(super) failing_exit: Option<(Time, i32)>,
    pub exec_began: Option<Time>,
    /// The stack of the large free that it has announced, until that free is counted.
    pub freeing_at: Option<StackRef>,
    /// Its latest free was within a collection of Python's garbage.
    pub(super) is_collecting_garbage: bool,
    pub(super) ordinals: Vec<DeviceId>,
    pub(super) definitions: Definitions,
}

impl Deref for Processes {
    type Target = Table<ProcessId, Process>;

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

impl Processes {
    pub fn living(&self) -> impl Iterator<Item = (ProcessId, &Process)> {
        self.living.iter().map(|id| (*id, &self.all[*id]))
    }

    #[inline]
    pub fn lives(&self, id: ProcessId) -> bool {
        self.all[id].ended.is_none()
    }

    /// The program that the process ran last.
    pub fn latest(&self, identity: Identity) -> Option<&Process> {
        self.by_identity.get(&identity).map(|id| &self.all[*id])
    }

    /// When that process's log broke off, if it did.
    pub fn lost_at(&self, identity: Identity) -> Option<Time> {
        self.latest(identity).filter(|process| process.lost)?.ended
    }

    pub(super) fn living_ids(&self) -> Vec<ProcessId> {
        self.living.iter().copied().collect()
    }

    /// A fork that only keeps another process's memory has no log.
    pub(super) fn add(&mut self, process: Process, log: Option<LogId>) -> ProcessId {
        let id = self.all.push(process);
        self.all[id].id = id;
        self.living.insert(id);
        if let Some(log) = log {
            self.by_log.insert(log, id);
            self.by_identity.insert(self.all[id].identity(), id);
        }
        id
    }

    #[inline]
    pub(super) fn edit(&mut self, id: ProcessId) -> &mut Process {
        &mut self.all[id]
    }

    pub(super) fn end(&mut self, id: ProcessId, now: Time) {
        self.living.remove(&id);
        (self.all[id].ended, self.all[id].freeing_at) = (Some(now), None);
    }

    pub fn writer_of(&self, log: LogId) -> Option<ProcessId> {
        self.by_log.get(&log).copied()
    }

    pub(super) fn close_log(&mut self, log: LogId) -> Option<ProcessId> {
        self.by_log.remove(&log).inspect(|id| self.all[*id].definitions = Definitions::default())
    }
}

impl Process {
    pub(super) fn new(start: Start, now: Time) -> Self {
        Self { start, first_seen: now, last_seen: now, ..Self::default() }
    }

    pub fn identity(&self) -> Identity {
        (self.start.domain, self.start.key)
    }

    /// Its GPUs, as CUDA numbers them for it.
    pub fn ordinals(&self) -> &[DeviceId] {
        &self.ordinals
    }

    /// The stack that a record of this process names.
    #[inline]
    pub fn stack(&self, origin: Origin) -> StackRef {
        self.definitions.stack(origin.stack)
    }

    #[inline]
    pub(super) fn note_record(&mut self, now: Time, is_of_memory: bool) {
        if self.ended.is_none() {
            self.last_seen = now;
        }
        if is_of_memory {
            self.last_change = now;
        }
    }

    pub(super) fn retitle(&mut self, name: &str, arguments: &[String]) {
        self.name = procfs::display_name(name.to_owned(), arguments);
        self.arguments = arguments.to_vec();
    }
}

impl std::fmt::Display for Process {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "pid {} ({})", self.start.key.pid, self.name)
    }
}
