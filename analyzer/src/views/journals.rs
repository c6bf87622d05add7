//! What each process that may be an engine took from the driver, in order and by stack.
//!
//! Every engine reads the free memory as it starts, so only such processes have a journal. Which of
//! them are engines, and what each stack is for, depends on settings that views do not have.

use std::collections::BTreeMap;

use foldhash::HashMap;
use gputrace_format::Time;

use crate::ledger::{BlockInfo, BlockKind, Call, Change, DeviceId, Ledger, Notice};
use crate::ledger::{ProcessId, SpanId, StackRef, View};
use crate::units::Bytes;

/// The steps since the last reading are condensed once there are this many.
const MAX_STRETCH: usize = 4096;
/// A monitor reads the free memory for ever. The journal keeps this many readings from one stack.
const MAX_READINGS: u32 = 256;
/// The journal notes what other processes free, for this many sources between two readings.
const MAX_RETURNS: usize = 64;

#[derive(Default)]
pub struct Journals {
    pub all: BTreeMap<(ProcessId, DeviceId), Journal>,
    /// The journals of the processes that live.
    open: Vec<(ProcessId, DeviceId)>,
}

#[derive(Default)]
pub struct Journal {
    steps: Vec<Step>,
    /// When each of its readings was made.
    readings: Vec<Time>,
    readings_by_stack: HashMap<StackRef, u32>,
    /// Where the steps since the last reading start, and how many of them there may be.
    stretch: (usize, usize),
    /// The net changes of the memory in use since the last reading. Tensors are too many for steps.
    uses: HashMap<Source, Use>,
    pub since_reading: Interval,
}

/// Where a block was made: by that stack, after that many of the journal's readings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source {
    pub stack: StackRef,
    pub readings: usize,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// Memory that the process took from the driver, or gave back.
    Change(Source, i64),
    /// The net change of its memory in use, where tensors count in the place of PyTorch's segments.
    /// It is zero for tensors that came and went.
    Use(Source, Use),
    Reading(Box<Reading>),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Use {
    pub bytes: i64,
    pub tensors: i64,
}

#[derive(Clone, Debug)]
pub struct Reading {
    pub at: Time,
    /// The test or fixture that was running.
    pub span: Option<SpanId>,
    pub stack: StackRef,
    pub free: Bytes,
    /// What the card had in use beyond the run's allocations.
    pub unbooked: i64,
    /// The sum of the process's tensors on the card.
    pub tensors: Bytes,
    /// What happened since the reading before.
    pub before: Interval,
}

#[derive(Clone, Debug, Default)]
pub struct Interval {
    /// The least that the card had free, by the driver's word and the books.
    pub least_free: Option<Bytes>,
    pub most_tensors: Bytes,
    /// What other processes gave back to the card.
    pub returns: BTreeMap<Return, Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Return {
    pub process: ProcessId,
    pub allocated_at: StackRef,
    /// Only a large free has a stack.
    pub freed_at: Option<StackRef>,
}

impl Journal {
    /// From the first to the present.
    pub fn steps(&self) -> impl Iterator<Item = Step> {
        self.steps.iter().cloned().chain(uses(&self.uses))
    }

    fn source(&self, info: &BlockInfo) -> Source {
        let readings = self.readings.partition_point(|at| *at <= info.born);
        Source { stack: info.stack, readings }
    }

    fn count(&mut self, info: &BlockInfo, adding: bool) {
        let (source, bytes) = (self.source(info), info.bytes.beyond(Bytes::ZERO));
        let change = if adding { bytes } else { -bytes };
        if info.in_use_on().is_some() {
            let sum = self.uses.entry(source).or_default();
            sum.bytes = sum.bytes.saturating_add(change);
            sum.tensors += if info.kind == BlockKind::Tensor { change.signum() } else { 0 };
        }
        if info.allocated_on().is_some() {
            self.change(source, change);
        }
    }

    fn change(&mut self, source: Source, change: i64) {
        match self.steps.last_mut() {
            Some(Step::Change(last, sum)) if *last == source && sum.signum() == change.signum() => {
                *sum = sum.saturating_add(change)
            }
            _ => self.steps.push(Step::Change(source, change)),
        }
        let (start, limit) = self.stretch;
        if self.steps.len() - start >= limit.max(MAX_STRETCH) {
            self.condense();
        }
    }

    fn read(&mut self, reading: Reading) {
        let repeats = self.readings_by_stack.entry(reading.stack).or_default();
        if *repeats < MAX_READINGS {
            *repeats += 1;
            self.steps.extend(uses(&std::mem::take(&mut self.uses)));
            self.readings.push(reading.at);
            let next = Interval { most_tensors: reading.tensors, ..Interval::default() };
            let before = std::mem::replace(&mut self.since_reading, next);
            self.steps.push(Step::Reading(Box::new(Reading { before, ..reading })));
            self.stretch = (self.steps.len(), 0);
        }
        self.since_reading.note_free(reading.free);
    }

    /// Since the last reading, keeps each source's net change up to the fullest moment and after it.
    fn condense(&mut self) {
        let start = self.stretch.0;
        let later = self.steps.drain(start..).filter_map(|step| match step {
            Step::Change(source, change) => Some((source, change)),
            _ => None,
        });
        let later: Vec<_> = later.collect();
        let sums = later.iter().scan(0i64, |sum, (_, change)| {
            *sum = sum.saturating_add(*change);
            Some(*sum)
        });
        let fullest = sums.enumerate().max_by_key(|(_, sum)| *sum).map_or(0, |(at, _)| at + 1);
        for half in [&later[..fullest], &later[fullest..]] {
            let mut net = BTreeMap::<Source, i64>::new();
            for (source, change) in half {
                let sum = net.entry(*source).or_default();
                *sum = sum.saturating_add(*change);
            }
            let mut net: Vec<_> = net.into_iter().filter(|(_, change)| *change != 0).collect();
            // Frees first, so that no peak is made up.
            net.sort_by_key(|(_, change)| *change);
            self.steps.extend(net.into_iter().map(|(source, change)| Step::Change(source, change)));
        }
        self.stretch.1 = (self.steps.len() - start) * 3 / 2;
    }
}

fn uses(net: &HashMap<Source, Use>) -> impl Iterator<Item = Step> + use<> {
    let mut changes: Vec<_> = net.iter().map(|(source, change)| (*source, *change)).collect();
    changes.sort_by_key(|(source, _)| *source);
    changes.into_iter().map(|(source, change)| Step::Use(source, change))
}

impl Interval {
    fn note_free(&mut self, free: Bytes) {
        self.least_free = Some(self.least_free.map_or(free, |least| least.min(free)));
    }

    fn note_return(&mut self, source: Return, bytes: Bytes) {
        if self.returns.len() < MAX_RETURNS || self.returns.contains_key(&source) {
            *self.returns.entry(source).or_default() += bytes;
        }
    }
}

/// The card, if the block takes room on it or is a tensor there.
fn card_of(info: &BlockInfo) -> Option<DeviceId> {
    match info.kind {
        _ if info.is_managed() => None,
        BlockKind::Allocation(_) | BlockKind::Tensor => info.device,
        _ => None,
    }
}

fn tensors_on(ledger: &Ledger, process: ProcessId, device: DeviceId) -> Bytes {
    let tally = ledger.blocks[process].tally.devices.get(device);
    tally.map_or(Bytes::ZERO, |tally| tally.torch.allocated)
}

impl Journals {
    #[inline(never)]
    fn count(&mut self, ledger: &Ledger, change: Change) {
        let info = &change.info;
        let Some(device) = card_of(info) else { return };
        let free = ledger.devices[device].free_beside(change.resident);
        for key in self.open.iter().filter(|(_, on)| *on == device) {
            let Some(journal) = self.all.get_mut(key) else { continue };
            let interval = &mut journal.since_reading;
            interval.note_free(free);
            if key.0 == info.process {
                let tensors = tensors_on(ledger, info.process, device);
                interval.most_tensors = interval.most_tensors.max(tensors);
                journal.count(info, change.adds());
            } else if !change.adds() && info.allocated_on().is_some() {
                let freed_at = ledger.processes[info.process].freeing_at;
                let source = Return { process: info.process, allocated_at: info.stack, freed_at };
                interval.note_return(source, info.bytes);
            }
        }
    }

    fn read(&mut self, ledger: &Ledger, call: &Call, device: DeviceId, free: Bytes) {
        let &Call { process, stack, at, .. } = call;
        let journal = self.all.entry((process, device)).or_insert_with(|| {
            self.open.push((process, device));
            let own = ledger.blocks.made_by(process);
            let mut held: Vec<_> = own.filter(|info| card_of(info) == Some(device)).collect();
            held.sort_unstable_by_key(|info| (info.born, info.address));
            let mut journal = Journal::default();
            held.into_iter().for_each(|info| journal.count(info, true));
            journal
        });
        journal.read(Reading {
            at,
            span: ledger.owner_now(process).map(|owner| ledger.scopes.outermost(owner.span)),
            stack,
            free,
            unbooked: ledger.devices[device].unbooked,
            tensors: tensors_on(ledger, process, device),
            before: Interval::default(),
        });
    }
}

impl View for Journals {
    #[inline(always)]
    fn block_changed(&mut self, ledger: &Ledger, change: &Change) {
        if !self.open.is_empty() {
            self.count(ledger, *change);
        }
    }

    fn notice(&mut self, ledger: &Ledger, notice: &Notice) {
        match notice {
            Notice::Query { call: call @ Call { device: Some(device), .. }, free, .. } => {
                self.read(ledger, call, *device, *free)
            }
            Notice::ProcessEnding(id) => self.open.retain(|(process, _)| process != id),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_journal_stays_short_and_keeps_its_peak_and_its_sum() {
        let mut journal = Journal::default();
        let (mut chance, mut sum, mut peak) = (fastrand::Rng::with_seed(7), 0, 0);
        for turn in 0..100 * MAX_STRETCH {
            let change = chance.i64(-1000..=1002);
            journal.change(Source { stack: chance.usize(..50).into(), readings: 0 }, change);
            sum += change;
            peak = peak.max(sum);
            if turn % 10 == 0 {
                let (at, stack, before) = (Time(turn as u64), 0.into(), Interval::default());
                let (free, tensors) = (Bytes::GIB, Bytes::ZERO);
                journal.read(Reading { at, span: None, stack, free, unbooked: 0, tensors, before });
            }
        }
        let kept = journal.steps().fold((0, 0), |(sum, peak), step| match step {
            Step::Change(_, change) => (sum + change, peak.max(sum + change)),
            _ => (sum, peak),
        });
        assert_eq!(kept, (sum, peak));
        assert!(journal.steps.len() < 2 * MAX_STRETCH);
    }
}
