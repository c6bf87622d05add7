//! The driver's pools: used against reserved. The difference is a block of its own, the cache.

use std::collections::BTreeMap;

use gputrace_format::PoolId;

use super::ids::BlockId;
use super::tensors::Share;
use super::{DeviceId, Facts, Ledger, Library, Nature, ProcessId, StackRef};
use crate::units::Bytes;

#[derive(Default)]
pub struct Pools {
    all: Vec<Pool>,
    by_id: BTreeMap<PoolId, usize>,
}

#[derive(Default)]
struct Pool {
    device: Option<DeviceId>,
    reserved: Bytes,
    used: Bytes,
    /// It keeps its memory until its last allocation is freed.
    destroyed: bool,
    /// That of its latest allocation.
    stack: StackRef,
    cache: Option<BlockId>,
}

impl Pools {
    fn index(&mut self, id: PoolId, device: Option<DeviceId>) -> usize {
        *self.by_id.entry(id).or_insert_with(|| {
            self.all.push(Pool { device, ..Pool::default() });
            self.all.len() - 1
        })
    }
}

impl Ledger {
    pub(super) fn pool_gives(&mut self, id: PoolId, block: BlockId, facts: &Facts) {
        let pools = &mut self.processes[facts.process].pools;
        let index = pools.index(id, facts.device);
        pools.all[index].used += facts.bytes;
        pools.all[index].stack = facts.stack;
        self.blocks.all.entry(block).and_modify(|block| block.pool = Some(index));
        self.resize_cache(facts.process, index);
    }

    pub(super) fn pool_gives_back(&mut self, process: ProcessId, index: usize, bytes: Bytes) {
        if let Some(pool) = self.processes[process].pools.all.get_mut(index) {
            pool.used -= bytes;
            self.resize_cache(process, index);
        }
    }

    pub(super) fn reserve(
        &mut self,
        process: ProcessId,
        id: PoolId,
        device: Option<DeviceId>,
        bytes: Option<u64>,
    ) {
        let pools = &mut self.processes[process].pools;
        let index = pools.index(id, device);
        match bytes {
            Some(bytes) => pools.all[index].reserved = Bytes(bytes),
            None => pools.all[index].destroyed = pools.by_id.remove(&id).is_some(),
        }
        self.resize_cache(process, index);
    }

    fn resize_cache(&mut self, process: ProcessId, index: usize) {
        let pool = &self.processes[process].pools.all[index];
        let is_gone = pool.destroyed && pool.used == Bytes::ZERO;
        let bytes = if is_gone { Bytes::ZERO } else { pool.reserved - pool.used };
        let (device, stack) = (pool.device, pool.stack);
        let cache = match (pool.cache, bytes) {
            (None, Bytes::ZERO) => None,
            (Some(cache), Bytes::ZERO) => {
                self.release(cache, process);
                None
            }
            (None, _) => {
                let torch = Share {
                    allocated: false,
                    reserved: self.stacks.all[stack].library == Some(Library::PyTorch),
                };
                let facts =
                    Facts { device, bytes, stack, torch, ..self.new_facts(process, Nature::Cache) };
                Some(self.make_block(facts, process))
            }
            (Some(cache), _) => {
                self.resize(cache, bytes);
                Some(cache)
            }
        };
        self.processes[process].pools.all[index].cache = cache;
    }
}
