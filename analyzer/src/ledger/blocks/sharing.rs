//! Blocks that are held through an export to another process, or a binding to another object.

use foldhash::HashMap;
use gputrace_format::{Binding, Key, Target};

use super::{BlockId, BlockInfo, BlockKind, Blocks, Context};
use crate::ledger::{DeviceId, ProcessId};
use crate::units::Bytes;

/// By token. The description outlives the block, since we see no holder of a descriptor in transit.
pub type Exports = HashMap<u64, (BlockId, BlockInfo)>;

/// A block that is bound to another, such as a multicast object.
pub struct Bound {
    offset: u64,
    member: BlockId,
    binder: ProcessId,
}

impl Blocks {
    pub(in crate::ledger) fn export(
        &mut self,
        cx: &Context,
        process: ProcessId,
        target: Target,
        token: u64,
        descriptor: Option<i32>,
    ) {
        let Some(block) = self.find(process, target) else { return };
        if let Some(&info) = self.info(block) {
            self.exports.insert(token, (block, info));
        }
        if let Some(descriptor) = descriptor {
            self.retain(block, process);
            self.drop_key(cx, process, Key::Descriptor(descriptor));
            self.name(cx, process, Key::Descriptor(descriptor), block, None);
        }
    }

    /// `unknown` describes the block if no process of the run exported it.
    pub(in crate::ledger) fn import(
        &mut self,
        cx: &Context,
        key: Key,
        token: Option<u64>,
        context: Option<u64>,
        unknown: &BlockInfo,
    ) {
        let process = unknown.process;
        let context = context.and_then(|handle| self.context_key(process, handle, None));
        let exported = token.and_then(|token| Some((token, *self.exports.get(&token)?)));
        let is_external =
            |id: &BlockId| self.info(*id).is_some_and(|it| it.kind == BlockKind::External);
        let known = match exported {
            Some((_, (block, _))) => self.get_live(block).map(|_| block),
            // Opens of one handle give one address, and are counted.
            None => self.block_of(process, key).filter(is_external),
        };
        let block = match (known, exported) {
            (Some(block), _) => {
                self.retain(block, process);
                block
            }
            (None, Some((token, (_, info)))) => {
                let block = self.make(cx, &info, process);
                self.exports.insert(token, (block, info));
                block
            }
            (None, None) => self.make(cx, unknown, process),
        };
        self.name(cx, process, key, block, context);
        let foreign =
            self.info(block).filter(|info| info.process != process).map(|info| info.bytes);
        let importer = &mut self.accounts[process];
        let entry = importer.references.keys.get_mut(key.into()).filter(|entry| entry.count == 1);
        if let Some((bytes, entry)) = foreign.zip(entry) {
            entry.imported = bytes;
            importer.tally.imported += bytes;
        }
    }

    pub(in crate::ledger) fn bind(&mut self, binder: ProcessId, binding: Binding, target: Target) {
        let (holder, member) = (self.block_of(binder, binding.holder), self.find(binder, target));
        let has_memory = |block| self.info(block).map(|info| info.bytes != Bytes::ZERO);
        if let (Some(holder), Some(member)) = (holder, member)
            && (has_memory(holder), has_memory(member)) == (Some(false), Some(true))
        {
            self.retain(member, binder);
            let bound = Bound { offset: binding.offset, member, binder };
            self.bindings.entry(holder).or_default().push(bound);
        }
    }

    pub(in crate::ledger) fn unbind(
        &mut self,
        cx: &Context,
        process: ProcessId,
        binding: Binding,
        device: Option<DeviceId>,
    ) {
        let holder = self.block_of(process, binding.holder);
        let Some(bound) = holder.and_then(|holder| self.bindings.get_mut(&holder)) else { return };
        let range = binding.offset..binding.offset.saturating_add(binding.bytes);
        let is_meant = |bound: &mut Bound| {
            let member = self.all.get(bound.member);
            range.contains(&bound.offset)
                && member.is_some_and(|block| device.is_none() || block.info.device == device)
        };
        for Bound { member, binder, .. } in bound.extract_if(.., is_meant).collect::<Vec<_>>() {
            self.release(cx, member, binder);
        }
    }

    /// The holder has gone. Only memory can be bound, and nothing can be bound to memory, so the
    /// releases end.
    pub(super) fn release_bound(&mut self, cx: &Context, holder: BlockId, by: ProcessId) {
        for Bound { member, binder, .. } in self.bindings.remove(&holder).unwrap_or_default() {
            if cx.processes.lives(by) || cx.processes.lives(binder) {
                self.release(cx, member, binder);
            }
        }
    }
}
