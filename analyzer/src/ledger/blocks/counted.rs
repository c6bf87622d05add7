//! Pools that we cannot see into, but that say how many bytes are in use. A rise in that count is a
//! block of whichever test is running. A fall is taken from the newest blocks.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{BlockId, BlockInfo, BlockKind, Blocks, Context};
use crate::ledger::{DeviceId, NameId, ProcessId};
use crate::units::Bytes;

/// The blocks of each pool and device, oldest first.
pub type Counts = BTreeMap<(NameId, DeviceId), Vec<(BlockId, Bytes)>>;

/// A counted block has no address. This one stands for all of them.
const COUNTED_ADDRESS: u64 = 1;

impl Blocks {
    /// The pool, if the block stands for a rise in a pool's count.
    pub fn counted_in(&self, info: &BlockInfo) -> Option<Arc<str>> {
        let BlockKind::Counted(name) = info.kind else { return None };
        Some(self.pool_names.text(name))
    }

    pub(in crate::ledger) fn count_pool(
        &mut self,
        cx: &Context,
        process: ProcessId,
        pool: &str,
        device: DeviceId,
        bytes: Bytes,
    ) {
        let name = self.pool_names.intern(pool);
        let mut blocks = self.accounts[process].counts.remove(&(name, device)).unwrap_or_default();
        let mut sum: Bytes = blocks.iter().map(|(_, size)| *size).sum();
        while sum > bytes
            && let Some((block, size)) = blocks.pop()
        {
            let kept = size - (sum - bytes);
            sum = sum - size + kept;
            if kept == Bytes::ZERO {
                self.release(cx, block, process);
            } else {
                self.amend(cx, block, |info| info.bytes = kept);
                blocks.push((block, kept));
            }
        }
        if bytes > sum {
            let info = BlockInfo {
                device: Some(device),
                bytes: bytes - sum,
                address: COUNTED_ADDRESS,
                ..cx.new_info(process, BlockKind::Counted(name))
            };
            blocks.push((self.make(cx, &info, process), info.bytes));
        }
        self.accounts[process].counts.insert((name, device), blocks);
    }
}
