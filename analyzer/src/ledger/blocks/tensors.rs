//! The second layer: PyTorch's tensors, within the segments that PyTorch took from the driver.
//!
//! An engine that sleeps unmaps the memory beneath its tensors. PyTorch still counts such a tensor,
//! and so do our copies of its figures. But the tensor has no owner until it is mapped again.

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use gputrace_format::Key;

use super::live_map::LiveMap;
use super::{
    Block, BlockId, BlockInfo, BlockKind, Blocks, Change, Context, Step, Tally, TorchShare,
};
use crate::ledger::{DeviceId, Owner, ProcessId, SiteId};
use crate::units::Bytes;

/// Blocks by address, with their lengths.
type Extents = BTreeMap<u64, (u64, BlockId)>;

#[derive(Default)]
pub struct Tensors {
    pub tally: Tally,
    pub was_hooked: bool,
    pub was_given_up: bool,
    /// The allocator takes each tensor from the driver, where it is counted already.
    pub(super) has_whole_allocations: bool,
    live: LiveMap<u64, Live>,
    made: u64,
    /// The live ones among the first so many tensors. Most tensors are gone before anyone asks for
    /// them by range, so they are put in order only then.
    sorted: RefCell<(u64, Extents)>,
    segments: Extents,
    /// The tensors that have no memory beneath them, with the owners that they had.
    unmapped: HashMap<BlockId, Option<Owner>>,
}

struct Live {
    bytes: u64,
    block: BlockId,
    number: u64,
}

/// The blocks that reach into the range, each with how many of its bytes are within it.
fn overlapping(extents: &Extents, range: Range<u64>) -> impl Iterator<Item = (Bytes, BlockId)> {
    let before = extents.range(..range.start).next_back();
    let candidates = before.into_iter().chain(extents.range(range.clone()));
    candidates.filter_map(move |(start, (length, block))| {
        let end = start.saturating_add(*length).min(range.end);
        let shared = end.checked_sub(range.start.max(*start)).filter(|shared| *shared > 0)?;
        Some((Bytes(shared), *block))
    })
}

impl Tensors {
    pub fn are_visible(&self) -> bool {
        self.was_hooked && !self.was_given_up
    }

    /// How much of a segment no tensor is using.
    pub fn idle(&self, segment: &BlockInfo) -> Bytes {
        segment.bytes - overlapping(&self.sorted(), segment.extent()).map(|it| it.0).sum()
    }

    pub fn is_unmapped(&self, tensor: BlockId) -> bool {
        self.unmapped.contains_key(&tensor)
    }

    pub(super) fn within(&self, range: Range<u64>) -> Vec<BlockId> {
        overlapping(&self.sorted(), range).map(|(_, block)| block).collect()
    }

    fn sorted(&self) -> Ref<'_, Extents> {
        if self.sorted.borrow().1.len() < self.live.iter().len() {
            let (known, extents) = &mut *self.sorted.borrow_mut();
            let new = self.live.iter().filter(|(_, tensor)| tensor.number >= *known);
            extents.extend(new.map(|(address, tensor)| (*address, (tensor.bytes, tensor.block))));
            *known = self.made;
        }
        Ref::map(self.sorted.borrow(), |(_, extents)| extents)
    }

    /// Takes a tensor that is no longer `live` out of the other maps.
    #[inline(always)]
    fn forget(&mut self, address: u64, tensor: &Live) {
        let (known, extents) = self.sorted.get_mut();
        if tensor.number < *known {
            extents.remove(&address);
            self.unmapped.remove(&tensor.block);
        }
    }

    #[inline(always)]
    pub(super) fn add_segment(&mut self, block: BlockId, info: &BlockInfo) {
        self.segments.insert(info.address, (info.bytes.0, block));
    }

    #[inline]
    pub(super) fn remove_segment(&mut self, block: BlockId, info: &BlockInfo) {
        if info.is_segment() && self.segments.get(&info.address).is_some_and(|it| it.1 == block) {
            self.segments.remove(&info.address);
        }
    }
}

impl Blocks {
    /// PyTorch's segments in the process, by address.
    pub fn segments(&self, process: ProcessId) -> impl Iterator<Item = &BlockInfo> {
        self.accounts[process].tensors.segments.values().filter_map(|(_, block)| self.info(*block))
    }

    pub fn tensors_in(&self, segment: &BlockInfo) -> impl Iterator<Item = &BlockInfo> {
        let within = self.accounts[segment.process].tensors.within(segment.extent());
        within.into_iter().filter_map(|block| self.info(block))
    }

    pub(in crate::ledger) fn segment_of(&self, tensor: &BlockInfo) -> Option<&BlockInfo> {
        let segments = &self.accounts[tensor.process].tensors.segments;
        self.info(overlapping(segments, tensor.extent()).next()?.1)
    }

    #[inline(always)]
    pub(in crate::ledger) fn begin_tensor(
        &mut self,
        cx: &Context,
        info: &BlockInfo,
    ) -> Option<Change> {
        let (process, address) = (info.process, info.address);
        if self.accounts[process].tensors.has_whole_allocations {
            let allocation = self.block_of(process, Key::Pointer(address));
            if allocation.and_then(|id| self.info(id)).is_some_and(|it| it.torch.allocated) {
                return None;
            }
        }
        let block = self.store(cx, info, process);
        let tensors = &mut self.accounts[process].tensors;
        let tensor = Live { bytes: info.bytes.0, block, number: tensors.made };
        (tensors.made, tensors.was_hooked) = (tensors.made + 1, true);
        if let Some(earlier) = tensors.live.insert(address, tensor) {
            self.drop_tensor(*cx, process, address, &earlier);
        }
        self.count_in(cx, block, info)
    }

    #[inline(always)]
    pub(in crate::ledger) fn end_tensor(
        &mut self,
        cx: &Context,
        process: ProcessId,
        address: u64,
    ) -> Option<Change> {
        let tensors = &mut self.accounts[process].tensors;
        let tensor = tensors.live.remove(address)?;
        tensors.forget(address, &tensor);
        self.release_usual(cx, tensor.block, process, |it| {
            it.kind == BlockKind::Tensor && it.torch == TorchShare::TENSOR
        })
    }

    /// Ends a tensor whose free the log does not have. It has been taken out of `live`.
    #[cold]
    fn drop_tensor(&mut self, cx: Context, process: ProcessId, address: u64, tensor: &Live) {
        self.accounts[process].tensors.forget(address, tensor);
        self.release(&cx, tensor.block, process);
    }

    /// From here on the pool is opaque, and what became of its tensors is unknown.
    pub(in crate::ledger) fn give_up_tensors(&mut self, cx: &Context, process: ProcessId) {
        let tensors = &mut self.accounts[process].tensors;
        tensors.was_given_up = true;
        for (address, tensor) in BTreeMap::from_iter(tensors.live.drain()) {
            self.drop_tensor(*cx, process, address, &tensor);
        }
    }

    /// That many more tensors came and went at the site, and the log leaves them out.
    pub(in crate::ledger) fn count_folded(
        &mut self,
        process: ProcessId,
        site: SiteId,
        device: DeviceId,
        count: u64,
    ) {
        if let Some(site) =
            self.accounts[process].tensors.tally.sites.get_mut(&(site, Some(device)))
        {
            site.made = site.made.saturating_add(count);
        }
    }

    #[inline(always)]
    pub(in crate::ledger) fn raise_torch_peak(&mut self, process: ProcessId, device: DeviceId) {
        let tally = self.accounts[process].tally.devices.or_default(device);
        tally.torch_peak.raise(tally.torch);
    }

    pub(super) fn unmap_tensors(&mut self, process: ProcessId, range: Range<u64>) {
        for id in self.accounts[process].tensors.within(range) {
            let unmapped = &mut self.accounts[process].tensors.unmapped;
            let Some(block) = self.all.get_mut(id) else { continue };
            if !block.is_settled && !unmapped.contains_key(&id) {
                let info = block.info;
                unmapped.insert(id, block.info.owner.take());
                self.count(id, &info, Step::Unmapped);
            }
        }
    }

    /// Each change names the owner that the tensor had. The scopes decide whose it is now.
    pub(super) fn remap_tensors(&mut self, process: ProcessId, range: Range<u64>) {
        for id in self.accounts[process].tensors.within(range) {
            if let Some(owner) = self.accounts[process].tensors.unmapped.remove(&id)
                && let Some(&Block { info, .. }) = self.get_live(id)
            {
                self.count(id, &BlockInfo { owner, ..info }, Step::Remapped);
            }
        }
    }
}
