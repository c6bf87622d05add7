//! What each record about memory does to the ledger.

use gputrace_format::{
    Key, Kind, Location, Memory, Ordinal, Origin, Overhead, PoolId, Routine, Time,
};

use super::blocks::{ContextKey, TorchShare};
use super::{BlockInfo, BlockKind, Call, DeviceId, FailedCall, Ledger, Library, Notice};
use super::{PYTORCH, ProcessId, StackRef, View};
use crate::units::Bytes;

impl Ledger {
    /// Nearly all of a run comes this way. All the work for a record is inlined into its arm, that of
    /// the views too, so that the compiler knows the block's kind and leaves out the other cases.
    #[inline(never)]
    pub(super) fn routine(
        &mut self,
        process: ProcessId,
        records: &[(Time, Routine)],
        view: &mut impl View,
    ) {
        for (time, routine) in records {
            self.now = self.now.max(*time);
            match *routine {
                Routine::Allocate { address, bytes, context, stack, thread, device, kind } => {
                    let (key, place) =
                        (Key::Pointer(address), Location::Device(Ordinal(device.into())));
                    let info = self.allocation(
                        process,
                        key,
                        Bytes(bytes),
                        kind,
                        place,
                        Origin { thread, stack },
                    );
                    self.allocate(key, &info, Some(context), None, view);
                }
                Routine::Release { address } => self.release(process, Key::Pointer(address), view),
                Routine::Tensor { address, bytes, stack, thread, device } => {
                    let (device, origin) = (Ordinal(device.into()), Origin { thread, stack });
                    self.begin_tensor(process, address, Bytes(bytes), device, origin, view);
                }
                Routine::TensorEnd { address } => self.end_tensor(process, address, view),
                Routine::Folded { .. } => self.memory(process, &routine.memory(), view),
            }
        }
        self.processes.edit(process).note_record(self.now, true);
    }

    #[inline(never)]
    pub(super) fn memory(&mut self, process: ProcessId, memory: &Memory, view: &mut impl View) {
        match *memory {
            Memory::Allocate { key, bytes, kind, place, context, pool, origin } => {
                let info = self.allocation(process, key, Bytes(bytes), kind, place, origin);
                self.allocate(key, &info, context, pool, view);
            }
            Memory::Release { key } => self.release(process, key, view),
            Memory::Tensor { address, bytes, device, origin } => {
                self.begin_tensor(process, address, Bytes(bytes), device, origin, view)
            }
            Memory::TensorEnd { address } => self.end_tensor(process, address, view),
            Memory::Reserve { pool, place, bytes } => {
                let device = self.locate(process, place);
                self.edit_blocks(|blocks, cx| blocks.reserve(cx, process, pool, device, bytes));
                self.pass_on_changes(view);
                device.inspect(|device| self.raise_torch_peaks(process, *device));
            }
            Memory::Folded { count, device, origin } => {
                let (stack, device) =
                    (self.stack_at(process, origin), self.device_at(process, device));
                self.blocks.count_folded(process, self.stacks[stack].site, device, count);
                view.notice(self, &Notice::Folded { process, stack, device, count });
            }
            Memory::Freeing { origin } => {
                self.processes.edit(process).freeing_at = Some(self.stack_at(process, origin))
            }
            Memory::Retain { handle, address } => {
                self.edit_blocks(|blocks, cx| blocks.retain_handle(cx, process, handle, address))
            }
            Memory::Map { address, bytes, handle } => {
                self.edit_blocks(|blocks, cx| blocks.map(cx, process, address, bytes, handle))
            }
            Memory::Unmap { address, bytes } => {
                self.edit_blocks(|blocks, cx| blocks.unmap(cx, process, address, bytes));
                self.pass_on_changes(view);
                self.processes.edit(process).freeing_at = None;
            }
            Memory::Export { target, token, descriptor } => {
                self.edit_blocks(|blocks, cx| blocks.export(cx, process, target, token, descriptor))
            }
            Memory::Import { key, token, context, origin } => {
                let unknown = self.info_at(process, BlockKind::External, origin);
                self.edit_blocks(|blocks, cx| blocks.import(cx, key, token, context, &unknown));
            }
            Memory::Bind { binding, target } => self.blocks.bind(process, binding, target),
            Memory::Unbind { binding, device } => {
                let device = device.map(|ordinal| self.device_at(process, ordinal));
                self.edit_blocks(|blocks, cx| blocks.unbind(cx, process, binding, device));
            }
            Memory::Context { handle, device: ordinal, primary, origin } => {
                let device = self.device_at(process, ordinal);
                let info = self.info_at(process, BlockKind::Context, origin);
                let info = BlockInfo { device: Some(device), address: handle, ..info };
                if self.edit_blocks(|blocks, cx| blocks.begin_context(cx, &info, device, primary)) {
                    let call = self.call_at(process, Location::Device(ordinal), origin);
                    view.notice(self, &Notice::Overhead(call, Overhead::Context));
                }
            }
            Memory::ContextEnd { handle } => {
                if let Some(key) = self.blocks.context_key(process, handle, None) {
                    self.edit_blocks(|blocks, cx| blocks.end_context(cx, process, key));
                }
            }
            Memory::PrimaryContextEnd { device } => {
                let key = ContextKey::Primary(self.device_at(process, device));
                self.edit_blocks(|blocks, cx| blocks.end_context(cx, process, key));
            }
            Memory::Overhead { cause, place, origin } => {
                let call = self.call_at(process, place, origin);
                view.notice(self, &Notice::Overhead(call, cause));
            }
            Memory::Info { place, free, total, origin } => {
                let (call, free) = (self.call_at(process, place, origin), Bytes(free));
                self.note_free(call.device, Some(free));
                view.notice(self, &Notice::Query { call, free, total: Bytes(total) });
            }
            Memory::Failed { call: ref function, result, bytes, free, place, origin } => {
                let call = self.call_at(process, place, origin);
                let is_retried = function != PYTORCH
                    && self.stacks[call.stack].library == Some(Library::PyTorch)
                    && self.blocks[process].tensors.are_visible();
                let (wanted, free) = (Bytes(bytes), free.map(Bytes));
                let failed = FailedCall { call, function, result, wanted, free, is_retried };
                self.note_free(call.device, free.filter(|_| failed.is_shortage()));
                view.notice(self, &Notice::Failure(failed));
            }
        }
        self.pass_on_changes(view);
    }

    #[inline(always)]
    fn allocate(
        &mut self,
        key: Key,
        info: &BlockInfo,
        context: Option<u64>,
        pool: Option<PoolId>,
        view: &mut impl View,
    ) {
        let (blocks, cx) = self.blocks_to_edit();
        let last = blocks.allocate(&cx, key, info, context, pool);
        self.pass_on(last, view);
        if let (Some(device), true) = (info.device, info.torch.allocated) {
            self.raise_torch_peaks(info.process, device);
        }
    }

    #[inline(always)]
    fn release(&mut self, process: ProcessId, key: Key, view: &mut impl View) {
        let (blocks, cx) = self.blocks_to_edit();
        let last = blocks.release_key(&cx, process, key);
        self.pass_on(last, view);
        self.processes.edit(process).freeing_at = None;
    }

    #[inline(always)]
    fn begin_tensor(
        &mut self,
        process: ProcessId,
        address: u64,
        bytes: Bytes,
        device: Ordinal,
        origin: Origin,
        view: &mut impl View,
    ) {
        let (device, info) =
            (self.device_at(process, device), self.info_at(process, BlockKind::Tensor, origin));
        let info =
            BlockInfo { device: Some(device), bytes, address, torch: TorchShare::TENSOR, ..info };
        let (blocks, cx) = self.blocks_to_edit();
        let last = blocks.begin_tensor(&cx, &info);
        self.pass_on(last, view);
        self.raise_torch_peaks(process, device);
    }

    #[inline(always)]
    fn end_tensor(&mut self, process: ProcessId, address: u64, view: &mut impl View) {
        let (blocks, cx) = self.blocks_to_edit();
        let last = blocks.end_tensor(&cx, process, address);
        self.pass_on(last, view);
    }

    /// Call this once a record has had its whole effect.
    #[inline(always)]
    fn raise_torch_peaks(&mut self, process: ProcessId, device: DeviceId) {
        self.blocks.raise_torch_peak(process, device);
        self.scopes.raise_torch_peaks(device, self.blocks.card(device).torch);
    }

    pub(super) fn count_pool(&mut self, process: ProcessId, pool: &str, device: u32, bytes: Bytes) {
        let device = self.device_at(process, Ordinal(device));
        self.edit_blocks(|blocks, cx| blocks.count_pool(cx, process, pool, device, bytes));
    }

    #[inline(always)]
    fn allocation(
        &mut self,
        process: ProcessId,
        key: Key,
        bytes: Bytes,
        kind: Kind,
        location: Location,
        origin: Origin,
    ) -> BlockInfo {
        let device = if kind == Kind::Multicast { None } else { self.locate(process, location) };
        let address = match key {
            Key::Pointer(number) | Key::Handle(number) | Key::Array(number) => number,
            _ => 0,
        };
        let info = match kind {
            Kind::External | Kind::Multicast => self.info_at(process, BlockKind::External, origin),
            _ => self.info_at(process, BlockKind::Allocation(kind), origin),
        };
        let reserved = device.is_some() && self.stacks.digest(info.stack).is_pytorch;
        let allocated = reserved && matches!(kind, Kind::Async | Kind::Graph);
        BlockInfo { device, bytes, address, torch: TorchShare { allocated, reserved }, ..info }
    }

    #[inline(always)]
    fn info_at(&self, process: ProcessId, kind: BlockKind, origin: Origin) -> BlockInfo {
        let info = BlockInfo::new(process, kind, self.now, self.owner_now(process));
        BlockInfo { stack: self.stack_at(process, origin), thread: origin.thread, ..info }
    }

    #[inline(always)]
    fn stack_at(&self, process: ProcessId, origin: Origin) -> StackRef {
        self.processes[process].stack(origin)
    }

    #[inline(always)]
    fn device_at(&mut self, process: ProcessId, ordinal: Ordinal) -> DeviceId {
        self.devices.at(&self.processes[process].ordinals, ordinal)
    }

    #[inline(always)]
    pub(super) fn locate(&mut self, process: ProcessId, location: Location) -> Option<DeviceId> {
        self.devices.locate(&self.processes[process].ordinals, location)
    }

    pub(super) fn call_at(
        &mut self,
        process: ProcessId,
        location: Location,
        origin: Origin,
    ) -> Call {
        let device = (location != Location::Unknown).then(|| self.locate(process, location));
        let stack = self.stack_at(process, origin);
        let owner = self.owner_now(process).filter(|owner| !owner.is_ambiguous);
        Call {
            process,
            device: device.flatten(),
            stack,
            site: self.stacks[stack].site,
            thread: origin.thread,
            at: self.now,
            owner,
            test: owner.and_then(|owner| self.scopes.runner_of_span(owner.span).test()),
        }
    }

    fn note_free(&mut self, device: Option<DeviceId>, free: Option<Bytes>) {
        if let Some((device, free)) = device.zip(free) {
            self.devices.note_free(device, free, self.blocks.card(device).resident());
        }
    }
}
