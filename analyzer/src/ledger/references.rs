//! The names by which a process holds blocks: keys, mappings, exports and bindings.
//!
//! A name that the ledger does not know is ignored. The driver accepted it, so it belongs to memory
//! that was never counted.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};

use foldhash::HashMap;
use gputrace_format::{Binding, Key, Target};

use super::contexts::ContextKey;
use super::ids::BlockId;
use super::{DeviceId, Facts, Ledger, Nature, ProcessId};
use crate::units::Bytes;

#[derive(Default)]
pub struct References {
    keys: HashMap<Key, Entry>,
    /// By address, with their lengths.
    mappings: BTreeMap<u64, (u64, BlockId)>,
}

struct Entry {
    block: BlockId,
    count: u64,
    context: Option<ContextKey>,
    /// What it adds to the process's imports.
    imported: Bytes,
}

/// By token. The facts outlive the block, since a descriptor in transit has no holder that we see.
pub type Exports = HashMap<u64, (BlockId, Facts)>;

impl Ledger {
    /// Gives a reference that was just taken its name. The name's earlier block is gone.
    pub(super) fn name(
        &mut self,
        process: ProcessId,
        key: Key,
        block: BlockId,
        context: Option<ContextKey>,
    ) {
        let entry = Entry { block, count: 1, context, imported: Bytes::ZERO };
        match self.processes[process].references.keys.entry(key) {
            Occupied(known) if known.get().block == block => known.into_mut().count += 1,
            Occupied(mut known) => {
                let earlier = known.insert(entry);
                self.drop_entry(process, &earlier);
            }
            Vacant(place) => _ = place.insert(entry),
        }
    }

    pub(super) fn release_key(&mut self, process: ProcessId, key: Key) {
        let keys = &mut self.processes[process].references.keys;
        match keys.remove(&key) {
            Some(entry) if entry.count > 1 => {
                keys.insert(key, Entry { count: entry.count - 1, ..entry });
                self.release(entry.block, process);
            }
            Some(entry) => self.drop_entry(process, &entry),
            None => {}
        }
    }

    pub(super) fn drop_key(&mut self, process: ProcessId, key: Key) {
        if let Some(entry) = self.processes[process].references.keys.remove(&key) {
            self.drop_entry(process, &entry);
        }
    }

    fn drop_entry(&mut self, process: ProcessId, entry: &Entry) {
        self.processes[process].tally.imported -= entry.imported;
        (0..entry.count).for_each(|_| self.release(entry.block, process));
    }

    pub(super) fn drop_context_keys(&mut self, process: ProcessId, context: ContextKey) {
        let keys = self.processes[process].references.keys.iter();
        let doomed = keys.filter(|(_, entry)| entry.context == Some(context));
        for (key, block) in
            doomed.map(|(key, entry)| (*key, entry.block)).collect::<BTreeMap<_, _>>()
        {
            if let Some(facts) = self.facts(block).filter(|facts| facts.process == process) {
                let (site, bytes) =
                    ((self.stacks.all[facts.stack].site, facts.device), facts.bytes);
                self.processes[process]
                    .tally
                    .sites
                    .entry(site)
                    .and_modify(|site| site.dropped += bytes);
            }
            self.drop_key(process, key);
        }
    }

    fn facts(&self, block: BlockId) -> Option<&Facts> {
        self.blocks.all.get(&block).map(|block| &block.facts)
    }

    fn block_of(&self, process: ProcessId, key: Key) -> Option<BlockId> {
        self.processes[process].references.keys.get(&key).map(|entry| entry.block)
    }

    fn find(&self, process: ProcessId, target: Target) -> Option<BlockId> {
        let address = match target {
            Target::Handle(handle) => return self.block_of(process, Key::Handle(handle)),
            Target::Address(address) => address,
        };
        let References { keys, mappings } = &self.processes[process].references;
        let mapped = mappings.range(..=address).next_back();
        let mapped = mapped.filter(|(start, (bytes, _))| address - **start < *bytes);
        let mapped = mapped.map(|(_, (_, block))| *block);
        // An address within an allocation is rare, and takes a search.
        mapped.or_else(|| self.block_of(process, Key::Pointer(address))).or_else(|| {
            let below = keys.iter().filter(|(key, _)| **key < Key::Pointer(address));
            let (Key::Pointer(start), entry) = below.max_by_key(|(key, _)| **key)? else {
                return None;
            };
            (address - start < self.facts(entry.block)?.bytes.0).then_some(entry.block)
        })
    }

    pub(super) fn retain_handle(&mut self, process: ProcessId, handle: u64, address: u64) {
        if let Some(block) = self.find(process, Target::Address(address)) {
            self.retain(block, process);
            self.name(process, Key::Handle(handle), block, None);
        }
    }

    pub(super) fn map(&mut self, process: ProcessId, address: u64, bytes: u64, handle: u64) {
        self.unmap(process, address, bytes.max(1));
        if let Some(block) = self.find(process, Target::Handle(handle)) {
            self.retain(block, process);
            self.processes[process].references.mappings.insert(address, (bytes, block));
            self.place(process, block, address);
        }
    }

    /// Memory that is mapped beneath live tensors, as when an engine wakes from sleep, is PyTorch's.
    fn place(&mut self, process: ProcessId, id: BlockId, address: u64) {
        let Some(block) =
            self.blocks.all.get_mut(&id).filter(|block| block.facts.process == process)
        else {
            return;
        };
        let tensors = &mut self.processes[process].tensors;
        tensors.remove_segment(id, &block.facts);
        block.facts.address = address;
        if block.facts.is_segment() {
            tensors.add_segment(id, &block.facts);
        } else if tensors.any_within(&block.facts) {
            tensors.add_segment(id, &block.facts);
            self.amend(id, |facts| facts.torch.reserved = true);
        }
    }

    pub(super) fn is_whole_tensor(&self, process: ProcessId, address: u64) -> bool {
        self.block_of(process, Key::Pointer(address))
            .and_then(|block| self.facts(block))
            .is_some_and(|facts| facts.torch.allocated)
    }

    pub(super) fn unmap(&mut self, process: ProcessId, address: u64, bytes: u64) {
        let range = address..address.saturating_add(bytes);
        let mappings = &mut self.processes[process].references.mappings;
        let starts: Vec<u64> = mappings.range(range).map(|(start, _)| *start).collect();
        let ended: Vec<_> = starts.iter().filter_map(|start| mappings.remove(start)).collect();
        ended.into_iter().for_each(|(_, block)| self.release(block, process));
    }

    pub(super) fn export(
        &mut self,
        process: ProcessId,
        target: Target,
        token: u64,
        descriptor: Option<i32>,
    ) {
        let Some(block) = self.find(process, target) else { return };
        if let Some(facts) = self.facts(block).cloned() {
            self.exports.insert(token, (block, facts));
        }
        if let Some(descriptor) = descriptor {
            self.retain(block, process);
            self.drop_key(process, Key::Descriptor(descriptor));
            self.name(process, Key::Descriptor(descriptor), block, None);
        }
    }

    /// `unknown` describes the block if no process of the run exported it.
    pub(super) fn import(
        &mut self,
        key: Key,
        token: Option<u64>,
        context: Option<ContextKey>,
        unknown: Facts,
    ) {
        let process = unknown.process;
        let block = match token.and_then(|token| Some((token, self.exports.get(&token)?.clone()))) {
            Some((_, (block, _)))
                if self.blocks.all.get(&block).is_some_and(|block| !block.settled) =>
            {
                self.retain(block, process);
                block
            }
            Some((token, (_, facts))) => {
                let block = self.make_block(facts.clone(), process);
                self.exports.insert(token, (block, facts));
                block
            }
            // Opens of one handle give one address, and are counted.
            None => match self.block_of(process, key) {
                Some(block)
                    if self.facts(block).is_some_and(|facts| facts.nature == Nature::External) =>
                {
                    self.retain(block, process);
                    block
                }
                _ => self.make_block(unknown, process),
            },
        };
        self.name(process, key, block, context);
        let foreign =
            self.facts(block).filter(|facts| facts.process != process).map(|facts| facts.bytes);
        let importer = &mut self.processes[process];
        if let (Some(bytes), Some(entry @ Entry { count: 1, .. })) =
            (foreign, importer.references.keys.get_mut(&key))
        {
            entry.imported = bytes;
            importer.tally.imported += bytes;
        }
    }

    pub(super) fn bind(&mut self, process: ProcessId, binding: Binding, target: Target) {
        let (holder, member) = (self.block_of(process, binding.holder), self.find(process, target));
        let has_memory = |block| self.facts(block).is_some_and(|facts| facts.bytes != Bytes::ZERO);
        if let (Some(holder), Some(member)) = (holder, member)
            && !has_memory(holder)
            && has_memory(member)
        {
            self.retain(member, process);
            self.blocks
                .all
                .entry(holder)
                .and_modify(|holder| holder.bound.push((binding.offset, member, process)));
        }
    }

    pub(super) fn unbind(
        &mut self,
        process: ProcessId,
        binding: Binding,
        device: Option<DeviceId>,
    ) {
        let Some(holder) = self.block_of(process, binding.holder) else { return };
        let Some(block) = self.blocks.all.get_mut(&holder) else { return };
        let range = binding.offset..binding.offset.saturating_add(binding.bytes);
        let (ended, kept): (Vec<_>, _) =
            std::mem::take(&mut block.bound).into_iter().partition(|(offset, member, _)| {
                let is_there = self
                    .facts(*member)
                    .is_some_and(|facts| device.is_none() || facts.device == device);
                range.contains(offset) && is_there
            });
        self.blocks.all.entry(holder).and_modify(|holder| holder.bound = kept);
        ended.into_iter().for_each(|(_, member, binder)| self.release(member, binder));
    }
}
