//! Lays a process's tensors out within its allocations, as PyTorch's allocator would list them.

use std::collections::BTreeMap;

use crate::ledger::{BlockInfo, BlockKind};

pub struct Segment<'a> {
    /// The first of its allocations.
    pub info: &'a BlockInfo,
    pub end: u64,
    /// They fill it, in the order of their addresses.
    pub blocks: Vec<Block<'a>>,
}

pub struct Block<'a> {
    pub address: u64,
    pub size: u64,
    /// `None` if it is idle.
    pub user: Option<&'a BlockInfo>,
}

fn end_of(info: &BlockInfo) -> u64 {
    info.address.saturating_add(info.bytes.0)
}

/// An allocation is one block in use, unless it is PyTorch's and its tensors are visible.
pub fn segments(blocks: &[BlockInfo], are_tensors_visible: bool) -> Vec<Segment<'_>> {
    let (tensors, mut allocations): (Vec<&BlockInfo>, _) =
        blocks.iter().partition(|info| info.kind == BlockKind::Tensor);
    let tensors: BTreeMap<_, _> = tensors.into_iter().map(|it| (it.address, it)).collect();
    allocations.sort_by_key(|info| (info.address, info.born));
    let is_pool = |info: &BlockInfo| are_tensors_visible && info.is_segment();
    let mut segments = Vec::<Segment>::new();
    for info in allocations {
        // An expandable segment is many allocations, and a tensor may lie across them.
        let before = tensors.range(..info.address).next_back();
        let is_crossed = before.is_some_and(|(_, tensor)| end_of(tensor) > info.address);
        match segments.last_mut() {
            Some(last) if is_crossed && last.end == info.address && is_pool(info) => {
                last.end = end_of(info);
            }
            _ => segments.push(Segment { info, end: end_of(info), blocks: Vec::new() }),
        }
    }
    for Segment { info, end, blocks } in &mut segments {
        let mut address = info.address;
        let mut reach = |to: u64, user| {
            let size = to.min(*end).saturating_sub(address);
            blocks.extend((size > 0).then_some(Block { address, size, user }));
            address += size;
        };
        if is_pool(info) {
            for (&start, &tensor) in tensors.range(info.address..*end) {
                reach(start, None);
                reach(end_of(tensor), Some(tensor));
            }
        }
        reach(*end, (!is_pool(info)).then_some(*info));
    }
    segments
}
