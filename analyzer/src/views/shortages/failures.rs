//! Allocations that failed for good.

use std::collections::BTreeMap;

use super::Scene;
use super::last_failures::LastFailures;
use crate::ledger::{BlockInfo, Call, CallSite, Change, FailedCall, Ledger, Library, Notice};
use crate::ledger::{PYTORCH, ProcessId, SiteId, View};
use crate::units::Bytes;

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

#[derive(Default)]
pub struct Failures {
    all: BTreeMap<CallSite, Failure>,
    /// Each thread's failures since its last success, which a retry may yet undo.
    open: BTreeMap<(ProcessId, u32), Streak>,
    /// How many came past the limit.
    pub omitted: u64,
    pub lasts: LastFailures,
}

struct Streak {
    /// The latest call.
    call: Call,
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
        let key = streak.call.call_site();
        self.lasts.undo(streak.call.process);
        match self.all.get_mut(&key) {
            Some(failure) if failure.count > streak.count => failure.count -= streak.count,
            Some(_) => drop(self.all.remove(&key)),
            None => self.omitted = self.omitted.saturating_sub(streak.count),
        }
    }

    fn note_shortage(&mut self, ledger: &Ledger, failed: &FailedCall) {
        let &FailedCall { call, function, wanted, free, .. } = failed;
        let (key, thread) = (call.call_site(), (call.process, call.thread));
        let mut earlier = self.open.remove(&thread).filter(|last| last.call.call_site() == key);
        // Until its first tensor, PyTorch's tries at the driver look like failures of their own.
        let is_drivers = self.all.get(&key).is_some_and(|known| known.function != PYTORCH);
        if let Some(tries) = earlier.take_if(|_| function == PYTORCH && is_drivers) {
            self.undo(&tries);
        }
        let count = earlier.map_or(1, |streak| streak.count + 1);
        self.open.insert(thread, Streak { call, wanted, count });
        let failure = || {
            let scene = Scene::at_failure(ledger, &call, free, self.lasts.calls_of(call.process));
            Failure { call, function: function.into(), wanted, count: 1, scene }
        };
        let mut repeat = None;
        if let Some(known) = self.all.get_mut(&key) {
            known.count += 1;
            repeat = self.lasts.wants_scene(ledger, call.process).then(failure);
        } else if self.all.len() >= MAX_FAILURES {
            self.omitted += 1;
        } else {
            self.all.insert(key, failure());
        }
        self.lasts.note(ledger, call, wanted, repeat);
    }

    /// A request is undone if its thread's next allocation is that request again, or is a smaller
    /// one that a pool has fallen back to.
    #[cold]
    fn note_success(&mut self, ledger: &Ledger, info: BlockInfo) {
        if info.device.is_none() || info.born != ledger.now || info.bytes == Bytes::ZERO {
            return;
        }
        let Some(streak) = self.open.remove(&(info.process, info.thread)) else { return };
        let is_fallback = info.stack == streak.call.stack
            && matches!(ledger.stacks[info.stack].library, Some(Library::OpaquePool(_)));
        let is_same = streak.wanted != Bytes::ZERO && info.bytes >= streak.wanted;
        let owner = info.owner.filter(|owner| !owner.is_ambiguous);
        if (is_same || is_fallback)
            && (info.device, owner) == (streak.call.device, streak.call.owner)
        {
            self.undo(&streak);
        }
    }
}

impl View for Failures {
    #[inline(always)]
    fn block_changed(&mut self, ledger: &Ledger, change: &Change) {
        self.lasts.block_changed(change);
        if !self.open.is_empty() && change.adds() {
            self.note_success(ledger, change.info);
        }
    }

    fn notice(&mut self, ledger: &Ledger, notice: &Notice) {
        match notice {
            Notice::Failure(failed) if failed.is_shortage() => self.note_shortage(ledger, failed),
            Notice::ProcessEnding(id) => self.open.retain(|(process, _), _| process != id),
            _ => {}
        }
    }
}
