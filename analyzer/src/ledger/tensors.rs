//! The second layer: PyTorch's tensors, within the segments that it took from the driver.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::ids::BlockId;
use super::process::Tally;
use super::{DeviceId, Facts, Ledger, ProcessId, StackRef};
use crate::units::Bytes;

/// A segment is worth showing if its tensors use at most a quarter of it, and this much is idle.
const PINNED: Bytes = Bytes(16 << 20);
const MAX_FRAGMENTS: usize = 10;

/// PyTorch's own two figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Torch {
    pub allocated: Bytes,
    pub reserved: Bytes,
}

/// Which of them a block counts in. A stream-ordered tensor counts in both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share {
    pub allocated: bool,
    pub reserved: bool,
}

impl Torch {
    pub(super) fn change(&mut self, facts: &Facts, adding: bool) {
        for (figure, counts) in [
            (&mut self.allocated, facts.torch.allocated),
            (&mut self.reserved, facts.torch.reserved),
        ] {
            if counts {
                *figure = figure.moved(facts.bytes, adding);
            }
        }
    }

    pub(super) fn raise(&mut self, now: Self) {
        *self = Self {
            allocated: self.allocated.max(now.allocated),
            reserved: self.reserved.max(now.reserved),
        };
    }
}

/// A large segment that small tensors keep from going back to the card.
#[derive(Clone, Debug)]
pub struct Fragment {
    pub device: Option<DeviceId>,
    pub segment: Bytes,
    pub idle: Bytes,
    pub tensors: Vec<(Bytes, StackRef)>,
}

/// Blocks by address, with their lengths.
type Extents = BTreeMap<u64, (u64, BlockId)>;

#[derive(Default)]
pub struct Tensors {
    pub tally: Tally,
    pub was_hooked: bool,
    pub was_given_up: bool,
    /// The worst that was seen, at a test's end, a refusal or the process's end.
    pub fragments: Vec<Fragment>,
    live: Extents,
    segments: Extents,
}

fn overlapping(extents: &Extents, range: Range<u64>) -> impl Iterator<Item = (u64, BlockId)> {
    let before = extents.range(..range.start).next_back();
    before.into_iter().chain(extents.range(range.clone())).filter_map(
        move |(start, (length, block))| {
            let shared =
                start.saturating_add(*length).min(range.end).checked_sub(range.start.max(*start));
            shared.filter(|shared| *shared > 0).map(|shared| (shared, *block))
        },
    )
}

impl Facts {
    fn extent(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes.0)
    }
}

impl Tensors {
    pub fn are_visible(&self) -> bool {
        self.was_hooked && !self.was_given_up
    }

    /// How much of a segment no tensor is using.
    pub(super) fn idle(&self, segment: &Facts) -> Bytes {
        segment.bytes
            - overlapping(&self.live, segment.extent()).map(|(shared, _)| Bytes(shared)).sum()
    }

    pub(super) fn any_within(&self, facts: &Facts) -> bool {
        overlapping(&self.live, facts.extent()).next().is_some()
    }

    pub(super) fn add_segment(&mut self, block: BlockId, facts: &Facts) {
        self.segments.insert(facts.address, (facts.bytes.0, block));
    }

    pub(super) fn remove_segment(&mut self, block: BlockId, facts: &Facts) {
        if self.segments.get(&facts.address).is_some_and(|(_, known)| *known == block) {
            self.segments.remove(&facts.address);
        }
    }
}

impl Ledger {
    pub(super) fn begin_tensor(&mut self, facts: Facts) {
        let (process, address, bytes) = (facts.process, facts.address, facts.bytes.0);
        // An allocator that takes each tensor from the driver has been counted there.
        if !self.is_whole_tensor(process, address) {
            self.end_tensor(process, address);
            let block = self.make_block(facts, process);
            let tensors = &mut self.processes[process].tensors;
            tensors.live.insert(address, (bytes, block));
            tensors.was_hooked = true;
        }
    }

    pub(super) fn end_tensor(&mut self, process: ProcessId, address: u64) {
        if let Some((_, block)) = self.processes[process].tensors.live.remove(&address) {
            self.release(block, process);
        }
    }

    /// From here on the pool is opaque, and what became of its tensors is unknown.
    pub(super) fn give_up_tensors(&mut self, process: ProcessId) {
        self.processes[process].tensors.was_given_up = true;
        for (_, block) in std::mem::take(&mut self.processes[process].tensors.live).into_values() {
            self.release(block, process);
        }
    }

    /// Call once a record has had its whole effect.
    pub(super) fn raise_torch_peaks(&mut self, process: ProcessId, device: DeviceId) {
        let tally = self.processes[process].tally.devices.entry(device).or_default();
        tally.torch_peak.raise(tally.torch);
        for span in self.active.iter().flat_map(|runner| &self.runners[*runner].open) {
            self.spans[*span]
                .figures
                .entry(device)
                .or_default()
                .torch_peak
                .raise(self.devices[device].torch);
        }
    }

    /// The process's segments as they are now, if that is worse than what it has noted.
    pub fn worst_fragments(&self, process: ProcessId) -> Vec<Fragment> {
        let tensors = &self.processes[process].tensors;
        let facts = |block: BlockId| self.blocks.all.get(&block).map(|block| &block.facts);
        let segments = tensors.segments.values().filter_map(|(_, block)| facts(*block));
        let fragments = segments.filter(|segment| segment.bytes > PINNED).filter_map(|segment| {
            let idle =
                Some(tensors.idle(segment)).filter(|idle| is_pinned(segment.bytes, *idle))?;
            let within =
                overlapping(&tensors.live, segment.extent()).filter_map(|(_, block)| facts(block));
            let tensors = within.map(|tensor| (tensor.bytes, tensor.stack)).collect();
            Some(Fragment { device: segment.device, segment: segment.bytes, idle, tensors })
        });
        let mut fragments: Vec<_> = fragments.collect();
        fragments.sort_by_key(|fragment| Reverse(fragment.idle));
        fragments.truncate(MAX_FRAGMENTS);
        let idle =
            |fragments: &[Fragment]| fragments.iter().map(|fragment| fragment.idle).sum::<Bytes>();
        if idle(&fragments) > idle(&tensors.fragments) {
            fragments
        } else {
            tensors.fragments.clone()
        }
    }

    pub(super) fn note_fragments(&mut self, process: ProcessId) {
        if self.processes[process].tensors.are_visible() {
            self.processes[process].tensors.fragments = self.worst_fragments(process);
        }
    }

    /// The size of the tensor's segment and its idle part, if the tensor pins much more than it uses.
    pub(super) fn pinned_by(&self, tensor: &Facts) -> Option<(Bytes, Bytes)> {
        let tensors = &self.processes[tensor.process].tensors;
        let (_, segment) = overlapping(&tensors.segments, tensor.extent()).next()?;
        let segment = &self.blocks.all.get(&segment)?.facts;
        (segment.bytes > PINNED)
            .then(|| (segment.bytes, tensors.idle(segment)))
            .filter(|(bytes, idle)| is_pinned(*bytes, *idle))
    }
}

fn is_pinned(segment: Bytes, idle: Bytes) -> bool {
    idle >= PINNED && idle < segment && (segment - idle).0 <= segment.0 / 4
}
