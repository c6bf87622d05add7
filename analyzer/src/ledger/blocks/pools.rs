//! The driver's pools: used against reserved. The difference is a block of its own, the cache.

use std::collections::BTreeMap;

use gputrace_format::PoolId;

use super::{BlockId, BlockInfo, BlockKind, Blocks, Context, TorchShare};
use crate::ledger::{DeviceId, Library, ProcessId, StackRef};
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
    /// A destroyed pool keeps its memory until its last allocation is freed.
    destroyed: bool,
    /// The stack of its latest allocation.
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

impl Blocks {
    pub(super) fn pool_gives(
        &mut self,
        cx: &Context,
        id: PoolId,
        block: BlockId,
        info: &BlockInfo,
    ) {
        let pools = &mut self.accounts[info.process].pools;
        let index = pools.index(id, info.device);
        pools.all[index].used += info.bytes;
        pools.all[index].stack = info.stack;
        if let Some(block) = self.all.get_mut(block) {
            block.pool = Some(index as u32);
        }
        self.resize_cache(cx, info.process, index);
    }

    pub(super) fn pool_gives_back(
        &mut self,
        cx: &Context,
        process: ProcessId,
        index: u32,
        bytes: Bytes,
    ) {
        if let Some(pool) = self.accounts[process].pools.all.get_mut(index as usize) {
            pool.used -= bytes;
            self.resize_cache(cx, process, index as usize);
        }
    }

    pub(in crate::ledger) fn reserve(
        &mut self,
        cx: &Context,
        process: ProcessId,
        id: PoolId,
        device: Option<DeviceId>,
        bytes: Option<u64>,
    ) {
        let pools = &mut self.accounts[process].pools;
        let index = pools.index(id, device);
        match bytes {
            Some(bytes) => pools.all[index].reserved = Bytes(bytes),
            None => pools.all[index].destroyed = pools.by_id.remove(&id).is_some(),
        }
        self.resize_cache(cx, process, index);
    }

    fn resize_cache(&mut self, cx: &Context, process: ProcessId, index: usize) {
        let pool = &self.accounts[process].pools.all[index];
        let is_gone = pool.destroyed && pool.used == Bytes::ZERO;
        let bytes = if is_gone { Bytes::ZERO } else { pool.reserved - pool.used };
        let (device, stack) = (pool.device, pool.stack);
        let cache = match (pool.cache, bytes) {
            (None, Bytes::ZERO) => None,
            (Some(cache), Bytes::ZERO) => {
                self.release(cx, cache, process);
                None
            }
            (None, _) => {
                let torch = TorchShare {
                    allocated: false,
                    reserved: cx.stacks[stack].library == Some(Library::PyTorch),
                };
                let info = BlockInfo {
                    device,
                    bytes,
                    stack,
                    torch,
                    ..cx.new_info(process, BlockKind::Cache)
                };
                Some(self.make(cx, &info, process))
            }
            (Some(cache), _) => {
                self.amend(cx, cache, |info| info.bytes = bytes);
                Some(cache)
            }
        };
        self.accounts[process].pools.all[index].cache = cache;
    }
}
