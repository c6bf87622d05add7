//! Contexts, each a block of no size, and what their ends free.

use std::collections::BTreeMap;

use super::ids::BlockId;
use super::{DeviceId, Facts, Ledger, ProcessId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ContextKey {
    Created(u64),
    Primary(DeviceId),
}

#[derive(Default)]
pub struct Contexts {
    active: BTreeMap<ContextKey, BlockId>,
    primaries: BTreeMap<u64, DeviceId>,
}

impl Contexts {
    /// Green contexts, and the runtime's hidden retains, give handles that stand for the primary one.
    pub fn key(&self, handle: u64, device: Option<DeviceId>) -> Option<ContextKey> {
        let created = Some(ContextKey::Created(handle)).filter(|key| self.active.contains_key(key));
        created.or(self.primaries.get(&handle).copied().or(device).map(ContextKey::Primary))
    }
}

impl Ledger {
    /// Returns whether it is a new context, and not a further retain.
    pub(super) fn begin_context(&mut self, facts: Facts, device: DeviceId, primary: bool) -> bool {
        let (process, handle) = (facts.process, facts.address);
        let key = if primary { ContextKey::Primary(device) } else { ContextKey::Created(handle) };
        if primary {
            let contexts = &mut self.processes[process].contexts;
            contexts.primaries.insert(handle, device);
            if contexts.active.contains_key(&key) {
                return false;
            }
        } else {
            self.end_context(process, key);
        }
        let block = self.make_block(facts, process);
        self.processes[process].contexts.active.insert(key, block);
        true
    }

    pub(super) fn end_context(&mut self, process: ProcessId, key: ContextKey) {
        self.drop_context_keys(process, key);
        if let Some(block) = self.processes[process].contexts.active.remove(&key) {
            self.release(block, process);
        }
    }
}
