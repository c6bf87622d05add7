//! A process's blocks, one by one, as it last held them, and the last changes that led there.

use std::collections::{BTreeMap, VecDeque};

use gputrace_format::{Kind, Time};

use crate::ledger::{BlockInfo, BlockKind, Change, Ledger, Notice, ProcessId, View};

/// Each of them is exported with its whole stack.
const MAX_EVENTS: usize = 10_000;

#[derive(Default)]
pub struct Snapshots {
    /// The blocks of the programs that have ended.
    last_blocks: BTreeMap<ProcessId, Vec<BlockInfo>>,
    events: BTreeMap<ProcessId, VecDeque<BlockEvent>>,
}

pub struct BlockEvent {
    pub at: Time,
    pub info: BlockInfo,
    pub adds: bool,
}

fn is_on_card(info: &BlockInfo) -> bool {
    info.allocated_on().is_some() || info.kind == BlockKind::Tensor
}

impl Snapshots {
    /// The process's allocations and tensors.
    pub fn last_blocks(&self, ledger: &Ledger, process: ProcessId) -> Vec<BlockInfo> {
        let live = || ledger.blocks.made_by(process).copied().filter(is_on_card).collect();
        self.last_blocks.get(&process).cloned().unwrap_or_else(live)
    }

    /// The oldest comes first.
    pub fn last_events(&self, process: ProcessId) -> impl Iterator<Item = &BlockEvent> {
        self.events.get(&process).into_iter().flatten()
    }
}

impl View for Snapshots {
    fn block_changed(&mut self, ledger: &Ledger, change: &Change) {
        let info = change.info;
        // VMM memory has no address until it is mapped, so its two ends would not pair.
        if is_on_card(&info)
            && info.kind != BlockKind::Allocation(Kind::Vmm)
            && ledger.processes.lives(info.process)
        {
            let events = self.events.entry(info.process).or_default();
            if events.len() == MAX_EVENTS {
                events.pop_front();
            }
            events.push_back(BlockEvent { at: ledger.now, info, adds: change.adds() });
        }
    }

    fn notice(&mut self, ledger: &Ledger, notice: &Notice) {
        if let Notice::ProcessEnding(process) = *notice {
            self.last_blocks.insert(process, self.last_blocks(ledger, process));
        }
    }
}
