//! A process's blocks, one by one, as it last held them, and the last changes that led there.

use std::collections::{BTreeMap, VecDeque};

use gputrace_format::{Kind, Time};

use super::{Facts, Ledger, Nature, ProcessId};

/// Each is exported with its whole stack.
pub const MAX_CHANGES: usize = 10_000;

/// Empty unless it is wanted.
#[derive(Default)]
pub struct Snapshots {
    is_wanted: bool,
    /// Of the programs that have ended.
    last_blocks: BTreeMap<ProcessId, Vec<Facts>>,
    changes: BTreeMap<ProcessId, VecDeque<Change>>,
}

pub struct Change {
    pub at: Time,
    pub facts: Facts,
    pub adding: bool,
}

fn is_on_card(facts: &Facts) -> bool {
    facts.allocated_on().is_some() || facts.nature == Nature::Tensor
}

impl Ledger {
    pub fn with_snapshots() -> Self {
        Self { snapshots: Snapshots { is_wanted: true, ..Snapshots::default() }, ..Self::default() }
    }

    /// Call as a program ends, while it still holds its memory.
    pub(super) fn note_snapshot(&mut self, process: ProcessId) {
        if self.snapshots.is_wanted {
            let blocks = self.last_blocks(process);
            self.snapshots.last_blocks.insert(process, blocks);
        }
    }

    pub(super) fn count_in_snapshot(&mut self, facts: &Facts, adding: bool) {
        // VMM memory has no address until it is mapped, so its two ends would not pair.
        if self.snapshots.is_wanted
            && is_on_card(facts)
            && facts.nature != Nature::Allocation(Kind::Vmm)
            && self.processes[facts.process].ended.is_none()
        {
            let changes = self.snapshots.changes.entry(facts.process).or_default();
            if changes.len() == MAX_CHANGES {
                changes.pop_front();
            }
            changes.push_back(Change { at: self.now, facts: facts.clone(), adding });
        }
    }

    /// Its allocations and tensors, in no order.
    pub fn last_blocks(&self, process: ProcessId) -> Vec<Facts> {
        self.snapshots.last_blocks.get(&process).cloned().unwrap_or_else(|| {
            let live = self.blocks.all.values().filter(|it| !it.settled).map(|it| &it.facts);
            live.filter(|facts| facts.process == process && is_on_card(facts)).cloned().collect()
        })
    }

    /// The oldest first.
    pub fn last_changes(&self, process: ProcessId) -> impl Iterator<Item = &Change> {
        self.snapshots.changes.get(&process).into_iter().flatten()
    }
}
