//! Lays a process's tensors out within its allocations, as PyTorch's allocator would list them.

use std::collections::BTreeMap;

use crate::ledger::{Facts, Nature};

pub struct Segment<'a> {
    /// The first of its allocations.
    pub facts: &'a Facts,
    pub end: u64,
    /// They fill it, in the order of their addresses.
    pub blocks: Vec<Block<'a>>,
}

pub struct Block<'a> {
    pub address: u64,
    pub size: u64,
    /// `None` if it is idle.
    pub user: Option<&'a Facts>,
}

fn end_of(facts: &Facts) -> u64 {
    facts.address.saturating_add(facts.bytes.0)
}

/// An allocation is one block in use, unless it is PyTorch's and its tensors are visible.
pub fn segments(blocks: &[Facts], are_tensors_visible: bool) -> Vec<Segment<'_>> {
    let (tensors, mut allocations): (Vec<_>, Vec<_>) =
        blocks.iter().partition(|facts| facts.nature == Nature::Tensor);
    let tensors: BTreeMap<_, _> = tensors.into_iter().map(|it| (it.address, it)).collect();
    allocations.sort_by_key(|facts| (facts.address, facts.born));
    let is_pool = |facts: &Facts| are_tensors_visible && facts.is_segment();
    let mut segments = Vec::<Segment>::new();
    for facts in allocations {
        // An expandable segment is many allocations, and a tensor may lie across them.
        let before = tensors.range(..facts.address).next_back();
        let is_crossed = before.is_some_and(|(_, tensor)| end_of(tensor) > facts.address);
        match segments.last_mut() {
            Some(last) if is_crossed && last.end == facts.address && is_pool(facts) => {
                last.end = end_of(facts);
            }
            _ => segments.push(Segment { facts, end: end_of(facts), blocks: Vec::new() }),
        }
    }
    for Segment { facts, end, blocks } in &mut segments {
        let mut address = facts.address;
        let mut reach = |to: u64, user| {
            let size = to.min(*end).saturating_sub(address);
            blocks.extend((size > 0).then_some(Block { address, size, user }));
            address += size;
        };
        if is_pool(facts) {
            for (&start, &tensor) in tensors.range(facts.address..*end) {
                reach(start, None);
                reach(end_of(tensor), Some(tensor));
            }
        }
        reach(*end, (!is_pool(facts)).then_some(*facts));
    }
    segments
}
