//! What each test and fixture takes of each card by itself, and what a schedule booked for it.

mod cold_cache;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::ledger::{
    BlockKind, Change, DeviceId, FailedCall, Ledger, Notice, ProcessId, SiteId, SpanId, SpanKind,
    Step, View,
};
use crate::run::{Booking, Identity, Mark, Seat};
use crate::units::Bytes;
use cold_cache::ColdCache;

#[derive(Default)]
pub struct Needs {
    /// It follows blocks for `gputrace plan`, and from the moment that a run turns out to be scheduled.
    is_on: bool,
    pub uses: BTreeMap<(SpanId, DeviceId), Use>,
    /// What each process took before any test was running.
    pub early: BTreeMap<(ProcessId, DeviceId), Early>,
    /// The open fixtures that each test did not ask for.
    pub unused: HashMap<SpanId, Vec<String>>,
    /// A test that a marker skips has no span.
    pub skipped: BTreeSet<String>,
    pub seats: HashMap<Identity, Seat>,
    pub bookings: BTreeMap<SpanId, Booking>,
    latest: HashMap<Identity, Booking>,
    /// Where each process was last refused memory, until it next asks how much is free.
    refused_at: HashMap<ProcessId, SiteId>,
}

#[derive(Clone, Copy, Default)]
pub struct Gauge {
    now: Bytes,
    pub peak: Bytes,
}

#[derive(Default)]
pub struct Early {
    pub bytes: Bytes,
    pub has_context: bool,
}

/// One span on one card.
#[derive(Default)]
pub struct Use {
    /// With tensors in the place of PyTorch's segments.
    in_use: Gauge,
    has_tensors: bool,
    /// What it took from the driver; and the same, had its runner's cache been empty at its start.
    taken: Gauge,
    taken_cold: Gauge,
    cold_cache: ColdCache,
    /// What would be left if its runner emptied its cache now, and the most that was left between
    /// two stretches of its own code. `stretch` tells one such stretch from the next.
    lasting: Bytes,
    pub kept: Bytes,
    stretch: usize,
    /// The contexts of processes other than its runner, counted as one byte each.
    pub contexts: Gauge,
    pub processes: BTreeSet<ProcessId>,
    /// The most that the driver said was free, and what the span had in use then.
    reading: Option<(Bytes, Bytes)>,
}

impl Gauge {
    fn change(&mut self, bytes: Bytes, adds: bool) {
        self.now = self.now.moved(bytes, adds);
        self.peak = self.peak.max(self.now);
    }
}

impl Use {
    pub fn peak(&self) -> Bytes {
        if self.has_tensors { self.in_use.peak } else { self.taken.peak }
    }

    pub fn peak_with_cache(&self) -> Bytes {
        self.taken.peak.max(self.taken_cold.peak)
    }

    /// Whether it asked how much was free, and then took half of that.
    pub fn follows_free_memory(&self) -> bool {
        self.reading.is_some_and(|(free, had)| free.0 > 0 && (self.peak() - had).0 >= free.0 / 2)
    }
}

impl Needs {
    pub fn new(is_on: bool) -> Self {
        Self { is_on, ..Self::default() }
    }

    /// The seat of the worker that ran the span. Under pytest-forked that is the runner's parent.
    pub fn seat_of(&self, ledger: &Ledger, span: SpanId) -> Option<&Seat> {
        let runner = ledger.scopes.runner_of_span(span);
        [&runner.identity]
            .into_iter()
            .chain(runner.ancestors.first())
            .find_map(|it| self.seats.get(it))
    }

    #[inline(never)]
    fn count(&mut self, ledger: &Ledger, change: Change, device: DeviceId) {
        let (info, adds) = (&change.info, change.adds());
        let is_taken =
            info.kind == BlockKind::Cache || (info.allocated_on().is_some() && !info.is_managed());
        let is_runners = |span| {
            ledger.scopes.runner_of_span(span).identity == ledger.processes[info.process].identity()
        };
        if info.is_segment()
            && matches!(change.step, Step::Freed { .. })
            && let Some(running) = ledger.owner_now(info.process).filter(|it| is_runners(it.span))
            && let Some(used) = self.uses.get_mut(&(ledger.scopes.outermost(running.span), device))
        {
            used.taken_cold.change(used.cold_cache.empty(), false);
        }
        let Some(owner) = info.owner else {
            let early = self.early.entry((info.process, device)).or_default();
            early.bytes = early.bytes.moved(if is_taken { info.bytes } else { Bytes::ZERO }, adds);
            early.has_context =
                if info.kind == BlockKind::Context { adds } else { early.has_context };
            return;
        };
        let span = ledger.scopes.outermost(owner.span);
        if ledger.scopes[span].kind == SpanKind::Import || ledger.scopes[span].ended.is_some() {
            return;
        }
        let (used, is_runners) = (self.uses.entry((span, device)).or_default(), is_runners(span));
        let stretch = ledger.scopes.runner_of_span(span).owners().len();
        if std::mem::replace(&mut used.stretch, stretch) != stretch {
            used.kept = used.kept.max(used.lasting);
        }
        used.processes.insert(info.process);
        let is_tensor = info.kind == BlockKind::Tensor;
        used.has_tensors |= is_tensor;
        if is_tensor || (is_taken && info.in_use_on().is_some()) {
            used.in_use.change(info.bytes, adds);
        }
        if is_taken {
            used.taken.change(info.bytes, adds);
        }
        if is_taken && !(is_runners && info.is_segment()) {
            used.taken_cold.change(info.bytes, adds);
            used.lasting = used.lasting.moved(info.bytes, adds);
        } else if is_tensor && is_runners {
            used.lasting = used.lasting.moved(info.bytes, adds);
            match adds {
                true => {
                    used.taken_cold.change(used.cold_cache.allocate(info.address, info.bytes), true)
                }
                false => used.cold_cache.free(info.address, info.bytes),
            }
        } else if info.kind == BlockKind::Context && !is_runners {
            used.contexts.change(Bytes(1), adds);
        }
    }

    fn end(&mut self, ledger: &Ledger, id: SpanId) {
        for (device, _) in ledger.devices.iter() {
            if let Some(used) = self.uses.get_mut(&(id, device)) {
                (used.kept, used.cold_cache) = (used.kept.max(used.lasting), ColdCache::default());
            }
        }
        let (span, runner) = (&ledger.scopes[id], ledger.scopes.runner_of_span(id));
        let mut workers = [&runner.identity].into_iter().chain(runner.ancestors.first());
        let booking = workers.find_map(|worker| self.latest.get(worker));
        if let Some(booking) =
            booking.filter(|it| span.kind == SpanKind::Test && it.test == span.name)
        {
            self.bookings.insert(id, booking.clone());
        }
    }

    fn mark(&mut self, ledger: &Ledger, process: ProcessId, mark: &Mark) {
        let identity = ledger.processes[process].identity();
        match mark {
            Mark::Seat(seat) => {
                self.is_on = true;
                self.seats.insert(identity, seat.clone());
            }
            Mark::Booking(booking) => _ = self.latest.insert(identity, booking.clone()),
            Mark::Skipped { test } if self.is_on => _ = self.skipped.insert(test.clone()),
            Mark::Unused { fixtures } if self.is_on => {
                let test = ledger.scopes.runner_of(identity).and_then(|runner| runner.test());
                let test = test.filter(|test| !ledger.scopes[*test].finished);
                self.unused.extend(test.map(|test| (test, fixtures.clone())));
            }
            _ => {}
        }
    }
}

impl View for Needs {
    #[inline(always)]
    fn block_changed(&mut self, ledger: &Ledger, change: &Change) {
        if let (true, Some(device)) = (self.is_on, change.info.device) {
            self.count(ledger, *change, device);
        }
    }

    fn notice(&mut self, ledger: &Ledger, notice: &Notice) {
        match notice {
            Notice::Mark { process, mark } => self.mark(ledger, *process, mark),
            Notice::SpanEnded(span) if self.is_on => self.end(ledger, *span),
            Notice::Failure(FailedCall { call, .. }) if self.is_on => {
                self.refused_at.insert(call.process, ledger.stacks[call.stack].site);
            }
            Notice::Query { call, free, .. } if self.is_on => {
                // PyTorch asks after a refusal, for its message. The request's size was fixed before.
                let is_for_message =
                    self.refused_at.remove(&call.process) == Some(ledger.stacks[call.stack].site);
                if let Some((owner, device)) =
                    call.owner.zip(call.device).filter(|_| !is_for_message)
                {
                    let used = self.uses.entry((ledger.scopes.outermost(owner.span), device));
                    let used = used.or_default();
                    used.reading = used.reading.max(Some((*free, used.in_use.now)));
                    used.processes.insert(call.process);
                }
            }
            _ => {}
        }
    }
}
