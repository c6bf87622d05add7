//! The names by which a process holds blocks: keys and mappings.
//!
//! A name that the ledger does not know is ignored. The driver accepted it, so it belongs to memory
//! that was never counted.

use std::collections::BTreeMap;

use gputrace_format::{Key, Kind, PoolId, Target};

use super::live_map::LiveMap;
use super::{BlockId, BlockInfo, BlockKind, Blocks, Change, Context, ContextKey, TorchShare};
use crate::ledger::ProcessId;
use crate::units::Bytes;

#[derive(Default)]
pub struct References {
    pub(super) keys: LiveMap<Name, Entry>,
    /// By address, with their lengths.
    mappings: BTreeMap<u64, (u64, BlockId)>,
}

/// A `Key` as two plain numbers, which are quicker to hash and to compare: its kind, and its value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Name(u8, u64);

const POINTER: u8 = 0;

impl From<Key> for Name {
    #[inline(always)]
    fn from(key: Key) -> Self {
        match key {
            Key::Pointer(address) => Self(POINTER, address),
            Key::Registered(address) => Self(1, address),
            Key::Array(handle) => Self(2, handle),
            Key::Handle(handle) => Self(3, handle),
            Key::Descriptor(descriptor) => Self(4, descriptor as u64),
            Key::External(handle) => Self(5, handle),
            Key::Endpoint(number) => Self(6, number.into()),
        }
    }
}

pub(super) struct Entry {
    block: BlockId,
    pub count: u64,
    context: Option<ContextKey>,
    /// What the entry adds to the process's imports.
    pub imported: Bytes,
}

impl Blocks {
    #[inline(always)]
    pub(in crate::ledger) fn allocate(
        &mut self,
        cx: &Context,
        key: Key,
        info: &BlockInfo,
        context: Option<u64>,
        pool: Option<PoolId>,
    ) -> Option<Change> {
        let process = info.process;
        let context = context.and_then(|handle| self.context_key(process, handle, info.device));
        let block = self.store(cx, info, process);
        let entry = Entry { block, count: 1, context, imported: Bytes::ZERO };
        if let Some(earlier) = self.accounts[process].references.keys.insert(key.into(), entry) {
            self.drop_entry(*cx, process, &earlier);
        }
        let change = self.count_in(cx, block, info);
        let account = &mut self.accounts[process];
        account.tensors.has_whole_allocations |= info.torch.allocated;
        if info.is_segment() && info.kind != BlockKind::Allocation(Kind::Vmm) {
            account.tensors.add_segment(block, info);
        }
        let Some(pool) = pool else { return change };
        self.list_change(change);
        self.pool_gives(cx, pool, block, info);
        None
    }

    /// Gives a reference that was just taken its name. The name's earlier block is gone.
    pub(super) fn name(
        &mut self,
        cx: &Context,
        process: ProcessId,
        key: Key,
        block: BlockId,
        context: Option<ContextKey>,
    ) {
        let entry = Entry { block, count: 1, context, imported: Bytes::ZERO };
        let keys = &mut self.accounts[process].references.keys;
        if let Some(known) = keys.get_mut(key.into()).filter(|known| known.block == block) {
            known.count += 1;
        } else if let Some(earlier) = keys.insert(key.into(), entry) {
            self.drop_entry(*cx, process, &earlier);
        }
    }

    #[inline(always)]
    pub(in crate::ledger) fn release_key(
        &mut self,
        cx: &Context,
        process: ProcessId,
        key: Key,
    ) -> Option<Change> {
        let (account, name) = (&mut self.accounts[process], Name::from(key));
        let entry = account.references.keys.remove(name)?;
        if entry.count > 1 {
            account.references.keys.insert(name, Entry { count: entry.count - 1, ..entry });
        } else {
            account.tally.imported -= entry.imported;
        }
        let is_usual = |it: &BlockInfo| {
            matches!(it.kind, BlockKind::Allocation(_)) && it.torch == TorchShare::NONE
        };
        self.release_usual(cx, entry.block, process, is_usual)
    }

    pub(super) fn drop_key(&mut self, cx: &Context, process: ProcessId, name: impl Into<Name>) {
        if let Some(entry) = self.accounts[process].references.keys.remove(name.into()) {
            self.drop_entry(*cx, process, &entry);
        }
    }

    #[cold]
    fn drop_entry(&mut self, cx: Context, process: ProcessId, entry: &Entry) {
        self.accounts[process].tally.imported -= entry.imported;
        (0..entry.count).for_each(|_| self.release(&cx, entry.block, process));
    }

    pub(super) fn drop_context_keys(&mut self, cx: &Context, process: ProcessId, of: ContextKey) {
        let keys = self.accounts[process].references.keys.iter();
        let doomed = keys.filter(|(_, entry)| entry.context == Some(of));
        let doomed: BTreeMap<_, _> = doomed.map(|(key, entry)| (*key, entry.block)).collect();
        for (key, block) in doomed {
            if let Some(&info) = self.info(block).filter(|info| info.process == process) {
                let sites = &mut self.accounts[process].tally.sites;
                if let Some(site) = sites.get_mut(&(cx.stacks[info.stack].site, info.device)) {
                    site.dropped += info.bytes;
                }
            }
            self.drop_key(cx, process, key);
        }
    }

    pub(super) fn block_of(&self, process: ProcessId, key: Key) -> Option<BlockId> {
        self.accounts[process].references.keys.get(key.into()).map(|entry| entry.block)
    }

    pub(super) fn find(&self, process: ProcessId, target: Target) -> Option<BlockId> {
        let address = match target {
            Target::Handle(handle) => return self.block_of(process, Key::Handle(handle)),
            Target::Address(address) => address,
        };
        let References { keys, mappings } = &self.accounts[process].references;
        let mapped = mappings.range(..=address).next_back();
        let mapped = mapped.filter(|(start, (bytes, _))| address - **start < *bytes);
        let mapped = mapped.map(|(_, (_, block))| *block);
        // An address within an allocation is rare, and takes a search.
        mapped.or_else(|| self.block_of(process, Key::Pointer(address))).or_else(|| {
            let below = keys.iter().filter(|(key, _)| *key < Name(POINTER, address));
            let (Name(_, start), entry) = below.max_by_key(|(key, _)| *key)?;
            (address - start < self.info(entry.block)?.bytes.0).then_some(entry.block)
        })
    }

    pub(in crate::ledger) fn retain_handle(
        &mut self,
        cx: &Context,
        process: ProcessId,
        handle: u64,
        address: u64,
    ) {
        if let Some(block) = self.find(process, Target::Address(address)) {
            self.retain(block, process);
            self.name(cx, process, Key::Handle(handle), block, None);
        }
    }

    pub(in crate::ledger) fn map(
        &mut self,
        cx: &Context,
        process: ProcessId,
        address: u64,
        bytes: u64,
        handle: u64,
    ) {
        self.unmap(cx, process, address, bytes.max(1));
        if let Some(block) = self.find(process, Target::Handle(handle)) {
            self.retain(block, process);
            self.accounts[process].references.mappings.insert(address, (bytes, block));
            self.give_address(cx, process, block, address);
            self.remap_tensors(process, address..address.saturating_add(bytes));
        }
    }

    /// Memory that is mapped beneath live tensors, as when an engine wakes from sleep, is PyTorch's.
    fn give_address(&mut self, cx: &Context, process: ProcessId, id: BlockId, address: u64) {
        let Some(block) = self.all.get_mut(id).filter(|block| block.info.process == process) else {
            return;
        };
        let tensors = &mut self.accounts[process].tensors;
        tensors.remove_segment(id, &block.info);
        block.info.address = address;
        if block.info.is_segment() {
            tensors.add_segment(id, &block.info);
        } else if !tensors.within(block.info.extent()).is_empty() {
            tensors.add_segment(id, &block.info);
            self.amend(cx, id, |info| info.torch.reserved = true);
        }
    }

    pub(in crate::ledger) fn unmap(
        &mut self,
        cx: &Context,
        process: ProcessId,
        address: u64,
        bytes: u64,
    ) {
        let mappings = &self.accounts[process].references.mappings;
        let ended = mappings.range(address..address.saturating_add(bytes));
        for (start, (bytes, block)) in ended.map(|(at, it)| (*at, *it)).collect::<Vec<_>>() {
            self.accounts[process].references.mappings.remove(&start);
            self.unmap_tensors(process, start..start.saturating_add(bytes));
            self.release(cx, block, process);
        }
    }
}
