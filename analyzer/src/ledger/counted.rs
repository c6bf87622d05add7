//! Pools that we cannot see into, but that say how many bytes are in use. A rise in that count is a
//! block of whoever is running. A fall is taken from the newest blocks.

use std::collections::BTreeMap;
use std::sync::Arc;

use gputrace_format::Ordinal;

use super::ids::BlockId;
use super::{Facts, Ledger, Nature, ProcessId};
use crate::units::Bytes;

/// A pool that the program has declared, known by a part of a file's path.
pub struct Declared {
    pub name: Arc<str>,
    pub path: String,
}

/// By pool and device, oldest first.
pub type Counts = BTreeMap<(String, u32), Vec<(BlockId, Bytes)>>;

/// A counted block has no address. This stands for all of them.
pub const COUNTED_ADDRESS: u64 = 1;

impl Ledger {
    pub(super) fn count_pool(
        &mut self,
        process: ProcessId,
        pool: String,
        ordinal: u32,
        bytes: Bytes,
    ) {
        let key = (pool, ordinal);
        let mut blocks = self.processes[process].counts.remove(&key).unwrap_or_default();
        let mut sum: Bytes = blocks.iter().map(|(_, size)| *size).sum();
        while sum > bytes
            && let Some((block, size)) = blocks.pop()
        {
            let kept = size - (sum - bytes);
            sum = sum - size + kept;
            if kept == Bytes::ZERO {
                self.release(block, process);
            } else {
                self.resize(block, kept);
                blocks.push((block, kept));
            }
        }
        if bytes > sum {
            let device = Some(self.device_at(process, Ordinal(ordinal)));
            let facts = Facts {
                device,
                bytes: bytes - sum,
                address: COUNTED_ADDRESS,
                ..self.new_facts(process, Nature::Counted)
            };
            let block = self.make_block(facts, process);
            self.counted_pools.insert(block, key.0.as_str().into());
            blocks.push((block, bytes - sum));
        }
        self.processes[process].counts.insert(key, blocks);
    }
}
