//! Allocations that failed for good.

use std::collections::BTreeMap;

use gputrace_format::{OUT_OF_MEMORY, Origin, Place};

use super::{Call, Scene};
use crate::ledger::{DeviceId, Facts, Ledger, Library, Owner, ProcessId, SiteId, SpanId, StackRef};
use crate::units::Bytes;

/// The `call` of a failure that PyTorch's allocator reported itself.
pub const PYTORCH: &str = "PyTorch";
/// Further failures are only counted.
const MAX_FAILURES: usize = 2000;

/// The first failure of a process at one site in one span.
#[derive(Clone, Debug)]
pub struct Failure {
    pub call: Call,
    pub function: String,
    /// Zero for a call that names no size, such as a context's creation.
    pub wanted: Bytes,
    pub count: u64,
    pub scene: Scene,
}

type Key = (ProcessId, Option<SpanId>, Option<DeviceId>, SiteId);

#[derive(Default)]
pub struct Failures {
    all: BTreeMap<Key, Failure>,
    /// Each thread's failures since its last success, which a retry may yet undo.
    open: BTreeMap<(ProcessId, u32), Streak>,
    /// How many came past the limit.
    pub omitted: u64,
}

struct Streak {
    key: Key,
    owner: Option<Owner>,
    stack: StackRef,
    wanted: Bytes,
    count: u64,
}

impl Failures {
    pub fn iter(&self) -> impl Iterator<Item = &Failure> {
        self.all.values()
    }

    pub fn of(&self, process: ProcessId) -> impl Iterator<Item = &Failure> {
        let from = self.all.range((process, None, None, SiteId::default())..);
        from.map(|(_, failure)| failure).take_while(move |failure| failure.call.process == process)
    }

    fn undo(&mut self, streak: &Streak) {
        match self.all.get_mut(&streak.key) {
            Some(failure) if failure.count > streak.count => failure.count -= streak.count,
            Some(_) => drop(self.all.remove(&streak.key)),
            None => self.omitted = self.omitted.saturating_sub(streak.count),
        }
    }
}

impl Ledger {
    pub(in crate::ledger) fn note_failure(
        &mut self,
        process: ProcessId,
        function: String,
        result: i32,
        (bytes, free): (u64, Option<u64>),
        place: Place,
        origin: Origin,
    ) {
        let (whence, stack) = self.whence(process, place, origin);
        // PyTorch empties its cache and tries again, and says so itself if that fails too.
        let is_retried = function != PYTORCH
            && self.stacks.all[stack].library == Some(Library::PyTorch)
            && self.processes[process].tensors.are_visible();
        if result == OUT_OF_MEMORY && !is_retried {
            let call = self.call_now(process, whence.0, stack);
            self.note_shortage(call, origin.thread, &function, Bytes(bytes), free.map(Bytes));
        }
        let failures = &mut self.processes[process].calls.failures;
        let entry = failures.entry((function, result, is_retried, whence));
        let largest = entry.or_default().again(stack);
        *largest = Bytes(bytes).max(*largest);
    }

    fn note_shortage(
        &mut self,
        call: Call,
        thread: u32,
        function: &str,
        wanted: Bytes,
        free: Option<Bytes>,
    ) {
        let Call { process, device, stack, .. } = call;
        let span = call.owner.as_ref().map(|owner| owner.span);
        let key = (process, span, device, self.stacks.all[stack].site);
        let failures = &mut self.shortages.failures;
        let mut earlier = failures.open.remove(&(process, thread)).filter(|last| last.key == key);
        // Until its first tensor, PyTorch's tries at the driver look like failures of their own.
        let is_drivers = failures.all.get(&key).is_some_and(|known| known.function != PYTORCH);
        if let Some(tries) = earlier.take_if(|_| function == PYTORCH && is_drivers) {
            failures.undo(&tries);
        }
        let count = earlier.map_or(1, |streak| streak.count + 1);
        let streak = Streak { key, owner: call.owner.clone(), stack, wanted, count };
        failures.open.insert((process, thread), streak);
        if let Some(known) = failures.all.get_mut(&key) {
            known.count += 1;
        } else if failures.all.len() >= MAX_FAILURES {
            failures.omitted += 1;
        } else {
            self.note_fragments(process);
            device.inspect(|device| self.timeline.pin(*device));
            device.zip(free).map(|(device, free)| self.note_free(device, free));
            let scene = device.map(|device| self.scene(device, free)).unwrap_or_default();
            let failure = Failure { call, function: function.to_owned(), wanted, count: 1, scene };
            self.shortages.failures.all.insert(key, failure);
        }
    }

    /// A request is undone if its thread's next allocation is that request again, or is a smaller
    /// one that a pool has fallen back to.
    pub(in crate::ledger) fn note_success(&mut self, facts: &Facts) {
        let failures = &mut self.shortages.failures;
        if failures.open.is_empty() || facts.born != self.now || facts.bytes == Bytes::ZERO {
            return;
        }
        let Some(streak) = failures.open.remove(&(facts.process, facts.thread)) else { return };
        let library = |stack: StackRef| self.stacks.all[stack].library;
        let is_fallback = facts.stack == streak.stack
            && matches!(library(facts.stack), Some(Library::OpaquePool(_)));
        let is_same = streak.wanted != Bytes::ZERO && facts.bytes >= streak.wanted;
        let owner = facts.owner.as_ref().filter(|owner| !owner.is_ambiguous);
        if (is_same || is_fallback)
            && facts.device == streak.key.2
            && owner == streak.owner.as_ref()
        {
            failures.undo(&streak);
        }
    }

    pub(super) fn close_streaks(&mut self, process: ProcessId) {
        self.shortages.failures.open.retain(|(owner, _), _| *owner != process);
    }
}
