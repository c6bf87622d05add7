//! Blocks of memory and their counted references.
//!
//! A block is *settled* once no living process refers to it: the card has it back. It is removed
//! when its last reference is released, which a dead process never does.

use std::collections::hash_map::Entry::Occupied;

use foldhash::HashMap;
use gputrace_format::{Kind, Time};

use super::ids::BlockId;
use super::tensors::Share;
use super::{DeviceId, Ledger, Owner, ProcessId, SpanId, StackRef};
use crate::units::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    Allocation(Kind),
    /// One of PyTorch's, within a segment that is an allocation.
    Tensor,
    /// A rise in what an opaque pool says is in use.
    Counted,
    /// What a pool has reserved and is not using. Its size changes.
    Cache,
    /// No call says what it costs, so it has no bytes.
    Context,
    /// Memory from outside the run, or an object that only keeps other blocks alive.
    External,
}

#[derive(Clone, Debug)]
pub struct Facts {
    /// Its maker.
    pub process: ProcessId,
    /// `None` for pinned host memory.
    pub device: Option<DeviceId>,
    pub bytes: Bytes,
    pub nature: Nature,
    pub torch: Share,
    /// Its address, or its handle if it has none.
    pub address: u64,
    pub stack: StackRef,
    pub thread: u32,
    pub born: Time,
    pub owner: Option<Owner>,
}

impl Facts {
    fn managed(&self) -> Bytes {
        if self.nature == Nature::Allocation(Kind::Managed) { self.bytes } else { Bytes::ZERO }
    }

    /// Whether PyTorch took it from the driver, to hand out as tensors.
    pub fn is_segment(&self) -> bool {
        self.allocated_on().is_some() && self.torch == Share { allocated: false, reserved: true }
    }

    /// The device, if a test is judged by the block: it is in use, and no mere part of a pool.
    pub fn in_use_on(&self) -> Option<DeviceId> {
        match self.nature {
            Nature::Tensor | Nature::Counted => self.device,
            _ => self.allocated_on().filter(|_| !self.is_segment()),
        }
    }

    /// The device, if the block counts among its allocations.
    pub fn allocated_on(&self) -> Option<DeviceId> {
        self.device.filter(|_| matches!(self.nature, Nature::Allocation(_)))
    }
}

pub struct Block {
    pub facts: Facts,
    /// One entry for each reference.
    pub holders: Vec<ProcessId>,
    pub settled: bool,
    /// Its place in its maker's pools.
    pub pool: Option<usize>,
    /// The entries that follow its fate: one for each scope that it has outlived.
    pub leftovers: Vec<(SpanId, usize)>,
    /// The blocks bound to this one, each with its offset and who bound it.
    pub bound: Vec<(u64, BlockId, ProcessId)>,
}

#[derive(Default)]
pub struct Blocks {
    pub all: HashMap<BlockId, Block>,
    made: usize,
}

impl Ledger {
    /// A block with one reference, from `holder`.
    pub(super) fn make_block(&mut self, facts: Facts, holder: ProcessId) -> BlockId {
        let id = BlockId::from(self.blocks.made);
        self.blocks.made += 1;
        if self.is_tallied(&facts, holder) {
            self.tally(&facts, true);
        }
        let settled = self.processes[holder].ended.is_some();
        if !settled {
            self.count(&facts, true);
            self.enter_span(id, &facts);
        }
        self.processes[holder].acquaintance.add(id, &self.blocks.all);
        if facts.process != holder {
            self.processes[facts.process].acquaintance.add(id, &self.blocks.all);
        }
        let (holders, leftovers, bound) = (vec![holder], Vec::new(), Vec::new());
        self.blocks.all.insert(id, Block { facts, holders, settled, pool: None, leftovers, bound });
        id
    }

    pub(super) fn retain(&mut self, id: BlockId, holder: ProcessId) {
        if let Some(block) = self.blocks.all.get_mut(&id) {
            block.holders.push(holder);
            self.processes[holder].acquaintance.add(id, &self.blocks.all);
        }
    }

    pub(super) fn release(&mut self, id: BlockId, holder: ProcessId) {
        let Some(block) = self.blocks.all.get_mut(&id) else { return };
        let Some(index) = block.holders.iter().position(|known| *known == holder) else { return };
        block.holders.swap_remove(index);
        self.settle_if_unheld(id, holder, self.now);
    }

    /// `last` is the process whose release or end prompts this, and `held` when it surely still held.
    pub(super) fn settle_if_unheld(&mut self, id: BlockId, last: ProcessId, held: Time) {
        let Occupied(mut entry) = self.blocks.all.entry(id) else { return };
        let block = entry.get_mut();
        if block.holders.iter().any(|holder| self.processes[*holder].ended.is_none()) {
            return;
        }
        // Its maker's exit handlers may yet free it.
        let is_kept = block.holders.contains(&block.facts.process);
        let was_settled = std::mem::replace(&mut block.settled, true);
        let (leftovers, bound) =
            (std::mem::take(&mut block.leftovers), std::mem::take(&mut block.bound));
        let pool = block.pool;
        let facts = if is_kept { block.facts.clone() } else { entry.remove().facts };
        if !was_settled {
            self.count(&facts, false);
            self.leave_span(id, &facts, last);
            self.seal_fates(&leftovers, last, held);
        }
        if !is_kept {
            self.processes[facts.process].tensors.remove_segment(id, &facts);
            if facts.nature == Nature::Counted {
                self.counted_pools.remove(&id);
            }
            if self.is_tallied(&facts, last) {
                self.tally(&facts, false);
                pool.inspect(|pool| self.pool_gives_back(facts.process, *pool, facts.bytes));
            }
        }
        // Only memory can be bound, and nothing can be bound to memory, so this ends.
        for (_, member, binder) in bound {
            if self.processes[last].ended.is_none() || self.processes[binder].ended.is_none() {
                self.release(member, binder);
            }
        }
    }

    fn is_tallied(&self, facts: &Facts, actor: ProcessId) -> bool {
        actor == facts.process || self.processes[facts.process].ended.is_none()
    }

    /// Counts a block in or out of its maker's totals.
    fn tally(&mut self, facts: &Facts, adding: bool) {
        let (site, process) =
            (self.stacks.all[facts.stack].site, &mut self.processes[facts.process]);
        if let Some(device) = facts.device.filter(|_| facts.torch != Share::default()) {
            process.tally.devices.entry(device).or_default().torch.change(facts, adding);
        }
        let tally = if facts.nature == Nature::Tensor {
            &mut process.tensors.tally
        } else {
            &mut process.tally
        };
        tally.change(facts, site, adding);
    }

    /// Counts a block in or out of its card's and its span's totals.
    fn count(&mut self, facts: &Facts, adding: bool) {
        let Some(device) = facts.device else { return };
        let card = &mut self.devices[device];
        card.torch.change(facts, adding);
        if facts.allocated_on().is_some() {
            card.held = card.held.moved(facts.bytes, adding);
            card.managed = card.managed.moved(facts.managed(), adding);
            card.peak = card.peak.max(card.held);
            self.raise_peaks(device);
        }
        self.count_in_span(facts, adding);
        self.count_in_engine(facts, adding);
        self.count_in_timeline(facts, adding);
        self.count_in_snapshot(facts, adding);
    }

    /// Changes what a live block is, and every total with it.
    pub(super) fn amend(&mut self, id: BlockId, change: impl FnOnce(&mut Facts)) {
        let Some(block) = self.blocks.all.get_mut(&id) else { return };
        let (before, settled) = (block.facts.clone(), block.settled);
        change(&mut block.facts);
        let after = block.facts.clone();
        for (facts, adding) in [(before, false), (after, true)] {
            self.tally(&facts, adding);
            if !settled {
                self.count(&facts, adding);
            }
        }
    }

    pub(super) fn resize(&mut self, id: BlockId, bytes: Bytes) {
        self.amend(id, |facts| facts.bytes = bytes);
    }
}
