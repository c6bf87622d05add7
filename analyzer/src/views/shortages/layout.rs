//! Why the unused part of PyTorch's cache is of no use, in one process on one GPU.

use std::cmp::Reverse;

use foldhash::HashMap;
use gputrace_format::{Kind, Time};

use crate::ledger::{BlockInfo, BlockKind, DeviceId, Ledger, ProcessId, SiteId, StackRef};
use crate::units::Bytes;

const MAX_PINS: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub reserved: Bytes,
    pub unused: Bytes,
    /// Most of the cache is in expandable segments.
    pub is_expandable: bool,
    /// Those that pin the most come first.
    pub pins: Vec<Pin>,
    pub empty: Option<EmptySegments>,
    /// How many blocks were looked at.
    pub work: usize,
}

/// One site's tensors, in segments where unused memory lies next to them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pin {
    pub stack: StackRef,
    pub bytes: Bytes,
    pub count: u64,
    /// The gaps whose smaller neighbour is one of these tensors.
    pub unused: Bytes,
    pub segments: u64,
    pub segment_bytes: Bytes,
    /// The request that made the segment with the most of `unused`.
    pub segment_stack: StackRef,
    most_unused: Bytes,
}

/// Segments with no tensor in them.
#[derive(Clone, Copy, Debug)]
pub struct EmptySegments {
    pub bytes: Bytes,
    pub count: u64,
    /// The largest one's.
    pub stack: StackRef,
    pub born: Time,
}

fn is_expandable(segment: &BlockInfo) -> bool {
    segment.kind == BlockKind::Allocation(Kind::Vmm)
}

impl Layout {
    pub(super) fn of(ledger: &Ledger, process: ProcessId, device: DeviceId) -> Self {
        let pieces = ledger.blocks.segments(process).filter(|it| it.device == Some(device));
        let pieces: Vec<_> = pieces.collect();
        // An expandable segment is mapped in many small pieces.
        let segments = pieces.chunk_by(|one, next| {
            is_expandable(one) && is_expandable(next) && one.extent().end == next.address
        });
        let (mut layout, mut pins) =
            (Self { work: pieces.len(), ..Self::default() }, HashMap::default());
        let mut empty = Vec::new();
        for parts in segments {
            let segment = BlockInfo { bytes: parts.iter().map(|it| it.bytes).sum(), ..*parts[0] };
            let tensors: Vec<_> = ledger.blocks.tensors_in(&segment).collect();
            layout.work += tensors.len();
            layout.reserved += segment.bytes;
            layout.unused += ledger.blocks[process].tensors.idle(&segment);
            match tensors.is_empty() {
                true => empty.push(segment),
                false => add_pins(ledger, &mut pins, &segment, &tensors),
            }
        }
        let expandable = pieces.iter().filter(|it| is_expandable(it)).map(|it| it.bytes);
        layout.is_expandable = expandable.sum::<Bytes>().0 > layout.reserved.0 / 2;
        layout.pins = pins.into_values().collect();
        layout.pins.sort_by_key(|pin| (Reverse(pin.unused), pin.stack));
        layout.pins.truncate(MAX_PINS);
        layout.empty = empty.iter().max_by_key(|it| it.bytes).map(|largest| EmptySegments {
            bytes: empty.iter().map(|it| it.bytes).sum(),
            count: empty.len() as u64,
            stack: largest.stack,
            born: largest.born,
        });
        layout
    }

    /// The unused memory next to tensors that are at most a quarter of its size.
    pub fn pinned_by_small_tensors(&self) -> Bytes {
        let small = self.pins.iter().filter(|pin| pin.bytes.0 <= pin.unused.0 / 4);
        small.map(|pin| pin.unused).sum()
    }
}

/// `tensors` are the segment's, by address.
fn add_pins(
    ledger: &Ledger,
    pins: &mut HashMap<SiteId, Pin>,
    segment: &BlockInfo,
    tensors: &[&BlockInfo],
) {
    let site = |tensor: &BlockInfo| ledger.stacks[tensor.stack].site;
    let mut here = HashMap::<SiteId, Pin>::default();
    for tensor in tensors {
        let pin = here.entry(site(tensor)).or_insert(Pin { stack: tensor.stack, ..Pin::default() });
        (pin.bytes, pin.count) = (pin.bytes + tensor.bytes, pin.count + 1);
    }
    let sides = || tensors.iter().copied().map(Some);
    for (before, after) in [None].into_iter().chain(sides()).zip(sides().chain([None])) {
        let start = before.map_or(segment.address, |tensor| tensor.extent().end);
        let end = after.map_or(segment.extent().end, |tensor| tensor.address);
        let smaller = before.into_iter().chain(after).min_by_key(|tensor| tensor.bytes);
        if let Some(pin) = smaller.and_then(|tensor| here.get_mut(&site(tensor))) {
            pin.unused += Bytes(end.saturating_sub(start));
        }
    }
    for (site, own) in here.into_iter().filter(|(_, pin)| pin.unused != Bytes::ZERO) {
        let pin = pins.entry(site).or_default();
        (pin.bytes, pin.count) = (pin.bytes + own.bytes, pin.count + own.count);
        (pin.segments, pin.segment_bytes) = (pin.segments + 1, pin.segment_bytes + segment.bytes);
        pin.unused += own.unused;
        if own.unused > pin.most_unused {
            (pin.most_unused, pin.stack, pin.segment_stack) =
                (own.unused, own.stack, segment.stack);
        }
    }
}
