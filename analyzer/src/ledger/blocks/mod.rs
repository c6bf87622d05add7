//! Blocks of memory and their counted references.
//!
//! A block is *settled* once no living process refers to it: the GPU has it back. The block is
//! removed when its last reference is released, which a dead process never does.

mod contexts;
mod counted;
mod holdings;
mod index;
mod info;
mod live_map;
mod pools;
mod references;
mod sharing;
mod slab;
mod tally;
mod tensors;

use std::ops::Index;

use foldhash::HashMap;
use gputrace_format::Time;
use smallvec::SmallVec;

use super::{DeviceId, IdMap, Names, Owner, Process, ProcessId, Processes, Stacks, Table};
use crate::units::Bytes;
pub(super) use contexts::ContextKey;
pub use holdings::{Holdings, by_device};
pub(super) use index::BlockIndex;
pub use info::{BlockInfo, BlockKind, Change, Step, TorchShare};
pub use slab::BlockId;
use slab::Slab;
pub use tally::{CardTally, Tally, Torch};

#[derive(Default)]
pub struct Blocks {
    all: Slab,
    made: u64,
    accounts: Table<ProcessId, Account>,
    cards: IdMap<DeviceId, CardTally>,
    exports: sharing::Exports,
    bindings: HashMap<BlockId, Vec<sharing::Bound>>,
    pool_names: Names,
    /// What has changed since the ledger last took these. The functions for the commonest records
    /// return their last change, and list only those before it.
    changes: Vec<Change>,
}

pub struct Block {
    pub info: BlockInfo,
    /// Blocks are numbered in the order in which they were made.
    number: u64,
    /// One entry for each reference.
    holders: SmallVec<[ProcessId; 4]>,
    is_settled: bool,
    /// Its position in its maker's pools.
    pool: Option<u32>,
}

/// One process's memory.
#[derive(Default)]
pub struct Account {
    pub tally: Tally,
    pub tensors: tensors::Tensors,
    /// Its two tallies as its Python interpreter began to shut down.
    at_shutdown: Option<Box<[Tally; 2]>>,
    /// The blocks that the process has made or held.
    index: BlockIndex,
    references: references::References,
    contexts: contexts::Contexts,
    pools: pools::Pools,
    counts: counted::Counts,
}

/// What a change to the blocks has to know of the rest of the ledger.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub now: Time,
    pub processes: &'a Processes,
    pub stacks: &'a Stacks,
    pub owners: &'a dyn Owners,
}

pub(super) trait Owners {
    /// The span that answers for what the process does now.
    fn owner_of(&self, process: &Process) -> Option<Owner>;
}

impl Context<'_> {
    fn new_info(&self, process: ProcessId, kind: BlockKind) -> BlockInfo {
        BlockInfo::new(process, kind, self.now, self.owners.owner_of(&self.processes[process]))
    }
}

impl Index<ProcessId> for Blocks {
    type Output = Account;

    fn index(&self, id: ProcessId) -> &Account {
        &self.accounts[id]
    }
}

impl Account {
    /// Counts one of its own blocks in or out.
    #[inline(always)]
    fn tally(&mut self, cx: &Context, info: &BlockInfo, adds: bool) {
        if let (Some(device), true) = (info.device, info.torch != TorchShare::NONE) {
            self.tally.devices.or_default(device).torch.change(info, adds);
        }
        let tally =
            if info.kind == BlockKind::Tensor { &mut self.tensors.tally } else { &mut self.tally };
        tally.change(info, cx.stacks.digest(info.stack).site, adds);
    }

    /// Its allocations and its tensors at its end. What an interpreter frees as it shuts down was
    /// still held, unless the program goes on allocating.
    pub fn at_end(&self) -> [&Tally; 2] {
        let now = [&self.tally, &self.tensors.tally];
        let then = self.at_shutdown.as_deref().map(<[Tally; 2]>::each_ref);
        then.filter(|then| then.map(Tally::made) == now.map(Tally::made)).unwrap_or(now)
    }
}

impl Block {
    pub fn living_holders(&self, processes: &Processes) -> impl Iterator<Item = ProcessId> {
        self.holders.iter().copied().filter(|holder| processes.lives(*holder))
    }
}

impl Blocks {
    #[inline(always)]
    pub fn card(&self, device: DeviceId) -> CardTally {
        self.cards.get(device).copied().unwrap_or_default()
    }

    /// Counts allocations that came and went in a compacted past.
    pub(super) fn count_omitted(
        &mut self,
        process: ProcessId,
        (site, device): (super::SiteId, Option<DeviceId>),
        are_tensors: bool,
        count: u64,
    ) {
        let account = &mut self.accounts[process];
        let tally = if are_tensors { &mut account.tensors.tally } else { &mut account.tally };
        if let Some(site) = tally.sites.get_mut(&(site, device)) {
            site.made = site.made.saturating_add(count);
        }
    }

    /// The blocks that the GPUs do not have back, oldest first.
    pub fn live(&self) -> impl Iterator<Item = (BlockId, &Block)> {
        let mut live: Vec<_> = self.all.iter().filter(|(_, block)| !block.is_settled).collect();
        live.sort_unstable_by_key(|(_, block)| block.number);
        live.into_iter()
    }

    /// The live blocks that the process made, oldest first.
    pub fn made_by(&self, process: ProcessId) -> impl Iterator<Item = &BlockInfo> {
        let listed = self.live_among(&self.accounts[process].index);
        listed.map(|(_, block)| &block.info).filter(move |info| info.process == process)
    }

    pub(super) fn live_among(
        &self,
        index: &BlockIndex,
    ) -> impl Iterator<Item = (BlockId, &Block)> + use<'_> {
        index.among(&self.all).filter(|(_, block)| !block.is_settled)
    }

    pub(super) fn get_live(&self, id: BlockId) -> Option<&Block> {
        self.all.get(id).filter(|block| !block.is_settled)
    }

    #[inline(always)]
    pub(super) fn list_in(&self, index: &mut BlockIndex, id: BlockId) {
        index.add(id, &self.all);
    }

    pub(super) fn set_owner(&mut self, id: BlockId, owner: Option<Owner>) {
        if let Some(block) = self.all.get_mut(id) {
            block.info.owner = owner;
        }
    }

    #[inline]
    pub(super) fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    #[inline(always)]
    pub(super) fn list_change(&mut self, change: Option<Change>) {
        if let Some(change) = change {
            self.changes.push(change);
        }
    }

    #[inline]
    pub(super) fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// Takes back the list that `take_changes` gave, so that no record costs an allocation.
    #[inline]
    pub(super) fn reuse(&mut self, mut changes: Vec<Change>) {
        changes.clear();
        self.changes = changes;
    }

    pub(super) fn note_shutdown(&mut self, process: ProcessId) {
        let account = &mut self.accounts[process];
        account.at_shutdown = Some([account.tally.clone(), account.tensors.tally.clone()].into());
    }

    pub(super) fn add_process(&mut self) {
        self.accounts.push(Account::default());
    }

    /// The fork takes a reference to all that the owner holds.
    pub(super) fn share_all(&mut self, owner: ProcessId, fork: ProcessId) {
        self.held_by(owner).into_iter().for_each(|id| self.retain(id, fork));
    }

    pub(super) fn end_process(&mut self, cx: &Context, process: ProcessId) {
        for id in self.held_by(process) {
            self.settle_if_unheld(cx, id, process, cx.processes[process].last_seen);
        }
    }

    /// The process has ended and so has its log, so no exit handler will free anything more.
    pub(super) fn forget_process(&mut self, process: ProcessId) {
        let account = &mut self.accounts[process];
        account.references = Default::default();
        let listed = std::mem::take(&mut account.index).among(&self.all);
        let settled = listed.filter(|(_, block)| block.is_settled && block.info.process == process);
        for id in settled.map(|(id, _)| id).collect::<Vec<_>>() {
            self.all.remove(id);
        }
    }

    fn held_by(&self, process: ProcessId) -> Vec<BlockId> {
        let listed = self.accounts[process].index.among(&self.all);
        listed.filter(|(_, block)| block.holders.contains(&process)).map(|(id, _)| id).collect()
    }

    fn info(&self, id: BlockId) -> Option<&BlockInfo> {
        self.all.get(id).map(|block| &block.info)
    }

    /// Makes a block with one reference, from `holder`.
    fn make(&mut self, cx: &Context, info: &BlockInfo, holder: ProcessId) -> BlockId {
        let id = self.store(cx, info, holder);
        if info.process == holder {
            let change = self.count_in(cx, id, info);
            self.list_change(change);
            return id;
        }
        self.tally(cx, info, holder, true);
        self.accounts[holder].index.add(id, &self.all);
        self.accounts[info.process].index.add(id, &self.all);
        if cx.processes.lives(holder) {
            self.count(id, info, Step::Made);
        }
        id
    }

    /// The first half of `make`. It gives the block an id, by which its name can be entered, so that
    /// one look-up also finds an earlier block of that name. That one must go before this one counts.
    #[inline(always)]
    fn store(&mut self, cx: &Context, info: &BlockInfo, holder: ProcessId) -> BlockId {
        let (number, is_settled) = (self.made, !cx.processes.lives(holder));
        let holders = SmallVec::from_buf_and_len([holder; 4], 1);
        self.made += 1;
        self.all.insert(Block { info: *info, number, holders, is_settled, pool: None })
    }

    /// The second half, for a block that its maker holds.
    #[inline(always)]
    fn count_in(&mut self, cx: &Context, id: BlockId, info: &BlockInfo) -> Option<Change> {
        let account = &mut self.accounts[info.process];
        account.tally(cx, info, true);
        account.index.add(id, &self.all);
        if cx.processes.lives(info.process) {
            Some(self.count_unlisted(id, info, Step::Made))
        } else {
            None
        }
    }

    fn retain(&mut self, id: BlockId, holder: ProcessId) {
        if let Some(block) = self.all.get_mut(id) {
            block.holders.push(holder);
            self.accounts[holder].index.add(id, &self.all);
        }
    }

    /// As `release`, but quick for a block that only its maker holds, which is nearly every one.
    /// `is_usual` must not hold of a segment. The narrower it is, the more the compiler can leave out.
    #[inline(always)]
    fn release_usual(
        &mut self,
        cx: &Context,
        id: BlockId,
        holder: ProcessId,
        is_usual: fn(&BlockInfo) -> bool,
    ) -> Option<Change> {
        let Block { info, ref holders, pool, is_settled, .. } = *self.all.get(id)?;
        if let ([only], None, false) = (&holders[..], pool, is_settled)
            && (*only, info.process) == (holder, holder)
            && is_usual(&info)
            && self.bindings.is_empty()
        {
            self.all.remove(id);
            self.accounts[holder].tally(cx, &info, false);
            Some(self.count_unlisted(id, &info, Step::Freed { by: holder, held: cx.now }))
        } else {
            let cx = *cx;
            self.release(&cx, id, holder);
            None
        }
    }

    #[inline(never)]
    fn release(&mut self, cx: &Context, id: BlockId, holder: ProcessId) {
        let Some(block) = self.all.get_mut(id) else { return };
        let Some(index) = block.holders.iter().position(|known| *known == holder) else { return };
        block.holders.swap_remove(index);
        self.settle_if_unheld(cx, id, holder, cx.now);
    }

    /// `by` is the process whose release or end prompts this, and `held` when it surely still held.
    fn settle_if_unheld(&mut self, cx: &Context, id: BlockId, by: ProcessId, held: Time) {
        let Some(block) = self.all.get_mut(id) else { return };
        if block.living_holders(cx.processes).next().is_some() {
            return;
        }
        let (info, pool) = (block.info, block.pool);
        // The exit handlers of the block's maker may yet free it.
        let is_kept = block.holders.contains(&info.process);
        if !std::mem::replace(&mut block.is_settled, true) {
            self.count(id, &info, Step::Freed { by, held });
        }
        if !is_kept {
            self.all.remove(id);
            self.accounts[info.process].tensors.remove_segment(id, &info);
            if let (true, Some(pool)) = (self.tally(cx, &info, by, false), pool) {
                self.pool_gives_back(cx, info.process, pool, info.bytes);
            }
        }
        if !self.bindings.is_empty() {
            self.release_bound(cx, id, by);
        }
    }

    /// Counts a block in or out of its maker's totals, unless the maker has ended and `actor` is
    /// another process. Returns whether it did.
    fn tally(&mut self, cx: &Context, info: &BlockInfo, actor: ProcessId, adds: bool) -> bool {
        let counts = actor == info.process || cx.processes.lives(info.process);
        if counts {
            self.accounts[info.process].tally(cx, info, adds);
        }
        counts
    }

    /// Counts a block in or out of its GPU's totals, and notes the change.
    fn count(&mut self, block: BlockId, info: &BlockInfo, step: Step) {
        let change = self.count_unlisted(block, info, step);
        self.changes.push(change);
    }

    #[inline(always)]
    fn count_unlisted(&mut self, block: BlockId, info: &BlockInfo, step: Step) -> Change {
        let (mut held, mut resident) = (Bytes::ZERO, Bytes::ZERO);
        if let Some(device) = info.device {
            let card = self.cards.or_default(device);
            if !matches!(step, Step::Unmapped | Step::Remapped) {
                card.change(info, matches!(step, Step::Made | Step::CountedIn));
            }
            (held, resident) = (card.held, card.resident());
        }
        Change { block, info: *info, step, held, resident }
    }

    /// Changes what a block is, and every total with it.
    fn amend(&mut self, cx: &Context, id: BlockId, change: impl FnOnce(&mut BlockInfo)) {
        let Some(block) = self.all.get_mut(id) else { return };
        let (before, is_settled) = (block.info, block.is_settled);
        change(&mut block.info);
        for (info, step) in [(before, Step::CountedOut), (block.info, Step::CountedIn)] {
            self.tally(cx, &info, info.process, step == Step::CountedIn);
            if !is_settled {
                self.count(id, &info, step);
            }
        }
    }
}
