//! The trend of each stack's live bytes, in each process. Its size does not depend on how long the
//! run lasts.

mod trend;

use gputrace_format::Time;
use gputrace_format::past::Call;

use crate::ledger::{
    Change, DeviceId, IdMap, Ledger, Notice, PerDevice, ProcessId, SpanId, SpanKind, StackRef, View,
};
use crate::units::Bytes;
pub use trend::{Clock, High, Trend};

/// A process has at most this many moments. The newest takes the place of the last.
const MAX_MOMENTS: usize = 32;
/// No rule looks at a rise of fewer highs.
pub const MIN_HIGHS: u64 = 3;

#[derive(Default)]
pub struct Growth {
    processes: IdMap<ProcessId, Trends>,
}

/// A device of `None` is pinned host memory.
pub type Key = (StackRef, Option<DeviceId>);

#[derive(Default)]
pub struct Trends {
    pub clock: Clock,
    pub by_stack: PerDevice<StackRef, Trend>,
    /// The oldest first.
    pub moments: Vec<Moment>,
    /// Once the program has begun to end, its trends stand still: what it frees then was held.
    pub end: Option<Moment>,
    /// Whether there has been a high on a GPU, and on the host, since the last moment of that kind.
    has_risen: [bool; 2],
}

/// The rises of a process as they were at an instant that matters.
#[derive(Clone)]
pub struct Moment {
    pub occasion: Occasion,
    pub time: Time,
    pub clock: Clock,
    pub trends: Vec<(Key, Trend)>,
    /// What the process could still have had on each GPU, if there were only traced memory on it.
    pub room: Vec<(DeviceId, Bytes)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// It has ended, or this is the end of the trace.
    End,
    OutOfMemory(Option<DeviceId>),
    /// A test has ended. Only pinned host memory is looked at, since no other rule judges that.
    TestEnd(SpanId),
}

impl Growth {
    pub fn of(&self, process: ProcessId) -> Option<&Trends> {
        self.processes.get(process)
    }

    fn end(&mut self, ledger: &Ledger, process: ProcessId) {
        let trends = self.processes.or_default(process);
        trends.end = Some(trends.latest(ledger, process));
    }

    fn span_ended(&mut self, ledger: &Ledger, id: SpanId) {
        let (span, runner) = (&ledger.scopes[id], ledger.scopes.runner_of_span(id));
        let Some(process) = ledger.processes.latest(runner.identity) else { return };
        let trends = self.processes.or_default(process.id);
        if span.is_programs_own {
            trends.clock.work = trends.clock.work.saturating_add(1);
        } else if span.kind == SpanKind::Test {
            trends.remember(ledger, process.id, Occasion::TestEnd(id), None);
        }
    }
}

impl Trends {
    /// As the process ended, or else as it is now.
    pub fn latest(&self, ledger: &Ledger, process: ProcessId) -> Moment {
        self.end.clone().unwrap_or_else(|| self.moment(ledger, process, Occasion::End, |_| true))
    }

    fn moment(
        &self,
        ledger: &Ledger,
        process: ProcessId,
        occasion: Occasion,
        is_wanted: impl Fn(Option<DeviceId>) -> bool,
    ) -> Moment {
        let risen = self.by_stack.iter().filter(|(_, trend)| trend.high.number >= MIN_HIGHS);
        let wanted = risen.filter(|((_, device), _)| is_wanted(*device));
        let mut trends: Vec<_> = wanted.map(|(key, trend)| (*key, trend.clone())).collect();
        trends.sort_unstable_by_key(|(key, _)| *key);
        let account = &ledger.blocks[process];
        let room = account.tally.devices.iter().map(|(device, tally)| {
            let free = ledger.devices[device].total - ledger.blocks.card(device).resident();
            (device, free + tally.idle(account.tensors.are_visible()))
        });
        Moment { occasion, time: ledger.now, clock: self.clock, trends, room: room.collect() }
    }

    fn remember(
        &mut self,
        ledger: &Ledger,
        process: ProcessId,
        occasion: Occasion,
        device: Option<DeviceId>,
    ) {
        if std::mem::take(&mut self.has_risen[usize::from(device.is_none())]) && self.end.is_none()
        {
            let moment = self.moment(ledger, process, occasion, |other| other == device);
            if !moment.trends.is_empty() {
                self.moments.truncate(MAX_MOMENTS - 1);
                self.moments.push(moment);
            }
        }
    }
}

impl View for Growth {
    #[inline(always)]
    fn block_changed(&mut self, ledger: &Ledger, change: &Change) {
        let info = &change.info;
        let trends = self.processes.or_default(info.process);
        if !info.is_in_use() || trends.end.is_some() {
            return;
        }
        let trend = trends.by_stack.or_default(info.stack, info.device);
        if change.adds() {
            trends.clock.work = trends.clock.work.saturating_add(1);
            trend.are_tensors = info.torch.allocated;
            if trend.add(info.bytes, ledger.now, trends.clock, info.owner.map(|owner| owner.span)) {
                trends.has_risen[usize::from(info.device.is_none())] = true;
            }
        } else {
            trends.clock.frees = trends.clock.frees.saturating_add(1);
            if ledger.is_exact() {
                trend.remove(info.bytes)
            } else {
                trend.remove_unseen(info.bytes)
            }
        }
    }

    fn notice(&mut self, ledger: &Ledger, notice: &Notice) {
        match *notice {
            Notice::Folded { process, stack, device, count } => {
                let trends = self.processes.or_default(process);
                if trends.end.is_none() {
                    let Clock { work, frees } = &mut trends.clock;
                    (*work, *frees) = (work.saturating_add(count), frees.saturating_add(count));
                    let trend = trends.by_stack.or_default(stack, Some(device));
                    trend.count(count, trends.clock);
                }
            }
            Notice::Failure(ref failed) if failed.is_shortage() => {
                let (process, device) = (failed.call.process, failed.call.device);
                let trends = self.processes.or_default(process);
                trends.remember(ledger, process, Occasion::OutOfMemory(device), device);
            }
            Notice::Exact => {
                let going_on = self.processes.values_mut().filter(|trends| trends.end.is_none());
                going_on.flat_map(|it| it.by_stack.values_mut()).for_each(Trend::look_for_fall);
            }
            Notice::Skipped { process, skipped } => {
                let Trends { clock, end, .. } = self.processes.or_default(process);
                if end.is_none() {
                    let work = skipped.allocations.saturating_add(skipped.spans);
                    clock.work = clock.work.saturating_add(work);
                    clock.frees = clock.frees.saturating_add(skipped.frees);
                }
            }
            Notice::Omitted { call, kind: Call::Allocation(_) | Call::Tensor(_), count } => {
                let Trends { clock, by_stack, .. } = self.processes.or_default(call.process);
                if let Some(trend) = by_stack.get_mut(&(call.stack, call.device)) {
                    trend.count_omitted(count, *clock);
                }
            }
            Notice::SpanEnded(span) => self.span_ended(ledger, span),
            Notice::Shutdown { process, .. } | Notice::ProcessEnding(process) => {
                self.end(ledger, process)
            }
            _ => {}
        }
    }
}
