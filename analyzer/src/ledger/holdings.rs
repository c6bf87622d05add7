//! What a process keeps on the cards, whoever allocated it.

use std::collections::BTreeMap;

use super::{DeviceId, Ledger, Nature, ProcessId, SiteId, StackRef};
use crate::units::Bytes;

/// By maker, device and site.
pub type Holdings = BTreeMap<(ProcessId, DeviceId, SiteId), Holding>;

#[derive(Clone, Copy, Default)]
pub struct Holding {
    pub bytes: Bytes,
    pub allocations: u64,
    /// The largest allocation's.
    pub stack: StackRef,
    largest: Bytes,
}

impl Ledger {
    /// The driver's allocations and caches of each wanted process. A block counts for one of its
    /// holders: its maker while that has it, and else the first that lives.
    pub fn holdings(&self, is_wanted: impl Fn(ProcessId) -> bool) -> BTreeMap<ProcessId, Holdings> {
        let mut all = BTreeMap::<_, Holdings>::new();
        for block in self.blocks.all.values().filter(|block| !block.settled) {
            let facts = &block.facts;
            let living = block.holders.iter().filter(|id| self.processes[**id].ended.is_none());
            let holder = living.min_by_key(|id| (**id != facts.process, **id));
            let is_cache = facts.nature == Nature::Cache;
            let device = if is_cache { facts.device } else { facts.allocated_on() };
            if let Some((&holder, device)) = holder.filter(|id| is_wanted(**id)).zip(device) {
                let place = (facts.process, device, self.stacks.all[facts.stack].site);
                let holding = all.entry(holder).or_default().entry(place).or_default();
                holding.bytes += facts.bytes;
                holding.allocations += u64::from(!is_cache);
                (holding.largest, holding.stack) =
                    (holding.largest, holding.stack).max((facts.bytes, facts.stack));
            }
        }
        all
    }
}

pub fn by_device(holdings: &Holdings) -> BTreeMap<DeviceId, Bytes> {
    let mut sums = BTreeMap::new();
    for ((_, device, _), holding) in holdings {
        *sums.entry(*device).or_default() += holding.bytes;
    }
    sums
}
