//! CUDA contexts, each a block of no size, and what their ends free.

use std::collections::BTreeMap;

use super::{BlockId, BlockInfo, Blocks, Context};
use crate::ledger::{DeviceId, ProcessId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ContextKey {
    Created(u64),
    Primary(DeviceId),
}

#[derive(Default)]
pub struct Contexts {
    created: BTreeMap<u64, BlockId>,
    primaries: BTreeMap<DeviceId, BlockId>,
    primary_handles: BTreeMap<u64, DeviceId>,
}

impl Blocks {
    /// Green contexts, and the runtime's hidden retains, give handles that stand for the primary one.
    #[inline]
    pub(in crate::ledger) fn context_key(
        &self,
        process: ProcessId,
        handle: u64,
        device: Option<DeviceId>,
    ) -> Option<ContextKey> {
        let contexts = &self.accounts[process].contexts;
        if contexts.created.contains_key(&handle) {
            return Some(ContextKey::Created(handle));
        }
        contexts.primary_handles.get(&handle).copied().or(device).map(ContextKey::Primary)
    }

    /// Returns whether this is a new context, and not a further retain.
    pub(in crate::ledger) fn begin_context(
        &mut self,
        cx: &Context,
        info: &BlockInfo,
        device: DeviceId,
        is_primary: bool,
    ) -> bool {
        let (process, handle) = (info.process, info.address);
        if is_primary {
            let contexts = &mut self.accounts[process].contexts;
            contexts.primary_handles.insert(handle, device);
            if contexts.primaries.contains_key(&device) {
                return false;
            }
            let block = self.make(cx, info, process);
            self.accounts[process].contexts.primaries.insert(device, block);
        } else {
            self.end_context(cx, process, ContextKey::Created(handle));
            let block = self.make(cx, info, process);
            self.accounts[process].contexts.created.insert(handle, block);
        }
        true
    }

    pub(in crate::ledger) fn end_context(
        &mut self,
        cx: &Context,
        process: ProcessId,
        key: ContextKey,
    ) {
        self.drop_context_keys(cx, process, key);
        let contexts = &mut self.accounts[process].contexts;
        let block = match key {
            ContextKey::Created(handle) => contexts.created.remove(&handle),
            ContextKey::Primary(device) => contexts.primaries.remove(&device),
        };
        block.inspect(|block| self.release(cx, *block, process));
    }
}
