//! What each record about memory does to the ledger.

use gputrace_format::{Key, Kind, Memory, Origin, Overhead, Place};

use super::contexts::ContextKey;
use super::process::{Repeated, Whence};
use super::tensors::Share;
use super::{Facts, Ledger, Library, Nature, ProcessId, StackRef};
use crate::units::Bytes;

impl Ledger {
    pub(super) fn memory(&mut self, process: ProcessId, memory: Memory) {
        self.processes[process].last_change = self.now;
        match memory {
            Memory::Allocate { key, bytes, kind, place, context, pool, origin } => {
                let nature = match kind {
                    Kind::External | Kind::Multicast => Nature::External,
                    kind => Nature::Allocation(kind),
                };
                let device =
                    (kind != Kind::Multicast).then(|| self.locate(process, place)).flatten();
                let address = match key {
                    Key::Pointer(number) | Key::Handle(number) | Key::Array(number) => number,
                    _ => 0,
                };
                let facts = Facts {
                    device,
                    bytes: Bytes(bytes),
                    address,
                    ..self.facts_at(process, nature, origin)
                };
                let is_torch = device.is_some()
                    && self.stacks.all[facts.stack].library == Some(Library::PyTorch);
                let torch = Share {
                    allocated: is_torch && matches!(kind, Kind::Async | Kind::Graph),
                    reserved: is_torch,
                };
                let facts = Facts { torch, ..facts };
                let context =
                    context.and_then(|handle| self.processes[process].contexts.key(handle, device));
                self.drop_key(process, key);
                let block = self.make_block(facts.clone(), process);
                self.name(process, key, block, context);
                pool.inspect(|pool| self.pool_gives(*pool, block, &facts));
                if facts.is_segment() && kind != Kind::Vmm {
                    self.processes[process].tensors.add_segment(block, &facts);
                }
                device
                    .filter(|_| torch.allocated)
                    .inspect(|device| self.raise_torch_peaks(process, *device));
            }
            Memory::Tensor { address, bytes, device, origin } => {
                let (device, torch) =
                    (self.device_at(process, device), Share { allocated: true, reserved: false });
                let facts = self.facts_at(process, Nature::Tensor, origin);
                self.begin_tensor(Facts {
                    device: Some(device),
                    bytes: Bytes(bytes),
                    address,
                    torch,
                    ..facts
                });
                self.raise_torch_peaks(process, device);
            }
            Memory::TensorEnd { address } => self.end_tensor(process, address),
            Memory::Folded { count, device, origin } => {
                let (device, stack) = (
                    self.device_at(process, device),
                    self.processes[process].definitions.stack(origin.stack),
                );
                let site = (self.stacks.all[stack].site, Some(device));
                let tally = self.processes[process].tensors.tally.sites.entry(site);
                tally.and_modify(|site| site.made = site.made.saturating_add(count));
            }
            Memory::Release { key } => self.release_key(process, key),
            Memory::Retain { handle, address } => self.retain_handle(process, handle, address),
            Memory::Map { address, bytes, handle } => self.map(process, address, bytes, handle),
            Memory::Unmap { address, bytes } => self.unmap(process, address, bytes),
            Memory::Export { target, token, descriptor } => {
                self.export(process, target, token, descriptor)
            }
            Memory::Import { key, token, context, origin } => {
                let context =
                    context.and_then(|handle| self.processes[process].contexts.key(handle, None));
                let unknown = self.facts_at(process, Nature::External, origin);
                self.import(key, token, context, unknown);
            }
            Memory::Bind { binding, target } => self.bind(process, binding, target),
            Memory::Unbind { binding, device } => {
                let device = device.map(|ordinal| self.device_at(process, ordinal));
                self.unbind(process, binding, device);
            }
            Memory::Reserve { pool, place, bytes } => {
                let device = self.locate(process, place);
                self.reserve(process, pool, device, bytes);
                device.inspect(|device| self.raise_torch_peaks(process, *device));
            }
            Memory::Context { handle, device: ordinal, primary, origin } => {
                let device = self.device_at(process, ordinal);
                let facts = self.facts_at(process, Nature::Context, origin);
                if self.begin_context(
                    Facts { device: Some(device), address: handle, ..facts },
                    device,
                    primary,
                ) {
                    self.overhead(process, Overhead::Context, Place::Device(ordinal), origin);
                }
            }
            Memory::ContextEnd { handle } => {
                if let Some(key) = self.processes[process].contexts.key(handle, None) {
                    self.end_context(process, key);
                }
            }
            Memory::PrimaryContextEnd { device } => {
                let device = self.device_at(process, device);
                self.end_context(process, ContextKey::Primary(device));
            }
            Memory::Overhead { cause, place, origin } => {
                self.overhead(process, cause, place, origin)
            }
            Memory::Info { place, free, total, origin } => {
                self.note_query(process, place, (Bytes(free), Bytes(total)), origin)
            }
            Memory::Failed { call, result, bytes, free, place, origin } => {
                self.note_failure(process, call, result, (bytes, free), place, origin)
            }
        }
    }

    pub(super) fn new_facts(&self, process: ProcessId, nature: Nature) -> Facts {
        Facts {
            process,
            device: None,
            bytes: Bytes::ZERO,
            nature,
            address: 0,
            torch: Share::default(),
            stack: StackRef::default(),
            thread: 0,
            born: self.now,
            owner: self.owner_now(process),
        }
    }

    fn facts_at(&self, process: ProcessId, nature: Nature, origin: Origin) -> Facts {
        let stack = self.processes[process].definitions.stack(origin.stack);
        Facts { stack, thread: origin.thread, ..self.new_facts(process, nature) }
    }

    fn overhead(&mut self, process: ProcessId, cause: Overhead, place: Place, origin: Origin) {
        let (whence, stack) = self.whence(process, place, origin);
        self.processes[process].calls.overheads.entry((cause, whence)).or_default().again(stack);
    }

    pub(super) fn whence(
        &mut self,
        process: ProcessId,
        place: Place,
        origin: Origin,
    ) -> (Whence, StackRef) {
        let device = (place != Place::Unknown).then(|| self.locate(process, place)).flatten();
        let stack = self.processes[process].definitions.stack(origin.stack);
        let span =
            self.owner_now(process).filter(|owner| !owner.is_ambiguous).map(|owner| owner.span);
        ((device, span, self.stacks.all[stack].site), stack)
    }
}

impl<T> Repeated<T> {
    pub(super) fn again(&mut self, stack: StackRef) -> &mut T {
        (self.count, self.stack) = (self.count + 1, stack);
        &mut self.figures
    }
}
