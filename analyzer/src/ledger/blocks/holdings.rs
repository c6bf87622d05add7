//! What a process keeps on the cards, whoever allocated it.

use std::collections::BTreeMap;

use super::BlockKind;
use crate::ledger::{DeviceId, Ledger, ProcessId, SiteId, StackRef};
use crate::units::Bytes;

/// By maker, device and site.
pub type Holdings = BTreeMap<(ProcessId, DeviceId, SiteId), Holding>;

#[derive(Clone, Copy, Default)]
pub struct Holding {
    pub bytes: Bytes,
    pub allocations: u64,
    /// The stack of the largest allocation.
    pub stack: StackRef,
    largest: Bytes,
}

impl Ledger {
    /// The driver's allocations and caches of each wanted process. A block counts for one of its
    /// holders: its maker while that has it, and else the first that lives.
    pub fn holdings(&self, is_wanted: impl Fn(ProcessId) -> bool) -> BTreeMap<ProcessId, Holdings> {
        let mut all = BTreeMap::<_, Holdings>::new();
        for (_, block) in self.blocks.all.iter().filter(|(_, block)| !block.is_settled) {
            let info = &block.info;
            let living = block.living_holders(&self.processes);
            let holder = living.min_by_key(|id| (*id != info.process, *id));
            let is_cache = info.kind == BlockKind::Cache;
            let device = if is_cache { info.device } else { info.allocated_on() };
            if let Some((holder, device)) = holder.filter(|id| is_wanted(*id)).zip(device) {
                let key = (info.process, device, self.stacks[info.stack].site);
                let holding = all.entry(holder).or_default().entry(key).or_default();
                holding.bytes += info.bytes;
                holding.allocations += u64::from(!is_cache);
                (holding.largest, holding.stack) =
                    (holding.largest, holding.stack).max((info.bytes, info.stack));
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
