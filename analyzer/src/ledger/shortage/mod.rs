//! What programs were told of the free memory, and what they were refused.

use gputrace_format::{Holder, OUT_OF_MEMORY, Origin, Place};

use super::{DeviceId, Ledger, Library, ProcessId, SpanId};
use crate::units::Bytes;

#[derive(Default)]
pub struct Shortages {}

/// A cache that sat idle while another process was refused.
pub struct Starvation {
    pub idle: Bytes,
    pub victim: ProcessId,
    pub span: Option<SpanId>,
    pub wanted: Bytes,
}

impl Ledger {
    pub(super) fn note_query(
        &mut self,
        process: ProcessId,
        place: Place,
        told: (Bytes, Bytes),
        origin: Origin,
    ) {
        let (whence, stack) = self.whence(process, place, origin);
        let queries = &mut self.processes[process].calls.queries;
        *queries.entry(whence).or_default().again(stack) = told;
    }

    pub(super) fn note_failure(
        &mut self,
        process: ProcessId,
        call: String,
        result: i32,
        (bytes, _free): (u64, Option<u64>),
        place: Place,
        origin: Origin,
    ) {
        let (whence, stack) = self.whence(process, place, origin);
        // PyTorch empties its cache and tries again, and says so itself if that fails too.
        let is_retried = call != "PyTorch"
            && self.stacks.all[stack].library == Some(Library::PyTorch)
            && self.processes[process].tensors.are_visible();
        if let (OUT_OF_MEMORY, false, Some(device)) = (result, is_retried, whence.0) {
            self.note_starvation(process, device, whence.1, Bytes(bytes));
        }
        let failures = &mut self.processes[process].calls.failures;
        let largest = failures.entry((call, result, is_retried, whence)).or_default().again(stack);
        *largest = Bytes(bytes).max(*largest);
    }

    fn note_starvation(
        &mut self,
        victim: ProcessId,
        device: DeviceId,
        span: Option<SpanId>,
        wanted: Bytes,
    ) {
        self.note_fragments(victim);
        for &id in self.living.iter().filter(|id| **id != victim) {
            let process = &self.processes[id];
            let idle = process
                .tally
                .devices
                .get(&device)
                .map_or(Bytes::ZERO, |tally| tally.idle(process.tensors.are_visible()));
            let is_worst =
                self.starvations.get(&(id, device)).is_none_or(|known| idle > known.idle);
            if is_worst && idle > Bytes::ZERO && idle >= wanted.min(Bytes::GIB) {
                self.starvations.insert((id, device), Starvation { idle, victim, span, wanted });
            }
        }
    }

    /// Call with each sample of a card.
    pub(super) fn note_tenants(&mut self, _: DeviceId, _: &[Holder], _overhead: Bytes) {}

    /// Call as a program ends, while it still holds its memory.
    pub(super) fn note_possible_refusal(&mut self, _process: ProcessId) {}
}
