//! Reads a run's records once, in the order of their times, and decides which are kept.

use anyhow::{Result, bail};
use gputrace_format::past::{Entry, Past, Skipped};
use gputrace_format::{Ending, Memory, Observation, Record, Routine, Time};

use super::candidates::{Candidates, Number};
use super::counts::Counts;
use super::instants::{Instant, Instants};
use super::references::{Exports, References};
use super::samples::SampleChoice;
use super::spans::Spans;
use super::states::{States, Topic};
use super::writing;
use crate::ledger::{Ledger, ProcessId};
use crate::run::{Compacted, Event, LogId, Mark};
use crate::views::samples::Samples;

/// The candidates are weeded when they have doubled, and grown by this many.
const BETWEEN_WEEDINGS: usize = 1 << 15;
/// An engine's start is judged by this many of its readings of the free memory.
const FIRST_READINGS: u32 = 16;

pub struct Sieve {
    /// It is told of no span, so that it does not grow with them.
    ledger: Ledger,
    view: Samples,
    kept: Candidates,
    instants: Instants,
    samples: SampleChoice,
    exports: Exports,
    logs: Vec<Log>,
    /// The latest span to begin in any process, while it is open.
    span: Option<Number>,
    latest: Option<Instant>,
    /// How many records may be kept for the periods' instants alone.
    budget: usize,
    weed_at: usize,
}

#[derive(Default)]
struct Log {
    counts: Counts,
    references: References,
    states: States,
    spans: Spans,
    /// The threads whose last request was refused, with that refusal.
    refused: Vec<(u32, Number)>,
    readings: u32,
}

impl Sieve {
    pub fn new(period: u32, budget: usize) -> Self {
        let (ledger, view, kept, samples, exports, logs, span, latest) = Default::default();
        let (instants, weed_at) = (Instants::new(period), BETWEEN_WEEDINGS);
        Self { ledger, view, kept, instants, samples, exports, logs, span, latest, budget, weed_at }
    }

    /// Fails if the run must not be compacted.
    pub fn take(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Records(log, records) => {
                for timed in records {
                    self.record(log, timed)?;
                    if self.kept.all().len() >= self.weed_at {
                        self.weed();
                    }
                }
                return Ok(());
            }
            Event::Routine(log, records) => {
                let whole = |&(time, it): &(Time, Routine)| (time, Record::Memory(it.memory()));
                return records
                    .iter()
                    .try_for_each(|it| self.take(Event::Records(log, &[whole(it)])));
            }
            Event::End(log, ref ending) => {
                let stopped = match *ending {
                    Ending::Whole => None,
                    Ending::Stopped { at, dropped } => Some((at, dropped)),
                    Ending::Damaged(ref damage) => bail!("a log {damage}"),
                };
                let now = self.push(log, Entry::End(log.0 as u32, stopped));
                self.kept.open(now.number);
            }
            Event::Compacted(_, Compacted::Skipped(log, skipped)) => {
                self.log(log).counts.skip(&skipped);
                if skipped.samples != 0 {
                    self.samples.note_skipped();
                }
            }
            Event::Compacted(_, Compacted::Omitted(log, ref call, origin, count)) => {
                self.log(log).counts.add_omitted(call.clone(), origin, count)
            }
            Event::Compacted(time, Compacted::Exact) => {
                // The record that this instant followed may be gone, so one that is never kept stands in.
                let number = self.kept.push(time, Entry::Exact, Skipped::default());
                self.instants
                    .note_level(&self.ledger, *self.latest.insert(Instant { number, time }));
            }
            // Such a file is found again by each reader.
            Event::Compacted(..) | Event::Unreadable(_) => {}
        }
        self.ledger.apply(event, &mut self.view);
        Ok(())
    }

    pub fn finish(mut self) -> Past {
        self.latest.inspect(|now| self.instants.fix(*now));
        let instants = self.weed();
        let counts: Vec<_> = self.logs.into_iter().map(|log| log.counts).collect();
        let mut past = writing::write(self.kept.all(), &instants, &counts);
        past.period = self.instants.period();
        past
    }

    fn log(&mut self, id: LogId) -> &mut Log {
        self.logs.resize_with(self.logs.len().max(id.0 + 1), Log::default);
        &mut self.logs[id.0]
    }

    fn push(&mut self, log: LogId, entry: Entry) -> Instant {
        let (time, before): (_, Skipped) = (self.ledger.now, self.log(log).counts.totals);
        *self.latest.insert(Instant { number: self.kept.push(time, entry, before), time })
    }

    fn record(&mut self, id: LogId, timed @ (time, record): &(Time, Record)) -> Result<()> {
        let mark = match record {
            Record::Mark(text) => serde_json::from_str::<Mark>(text).ok(),
            _ => None,
        };
        if matches!(record, Record::Boundary(_)) || mark.as_ref().is_some_and(Mark::is_runners) {
            bail!("it has tests");
        }
        let living = |ledger: &Ledger| ledger.processes.living().count();
        let lived = (!matches!(record, Record::Memory(_))).then(|| living(&self.ledger));
        match mark {
            Some(Mark::Begin { .. } | Mark::End { .. }) => {
                self.ledger.now = self.ledger.now.max(*time)
            }
            _ => self.ledger.apply(Event::Records(id, std::slice::from_ref(timed)), &mut self.view),
        }
        let process = self.ledger.processes.writer_of(id);
        let now = self.push(id, Entry::Record(id.0 as u32, record.clone()));
        let (log, kept) = (&mut self.logs[id.0], &mut self.kept);
        let mut is_landmark = log.counts.note(record, now);
        match (record, mark) {
            _ if log.states.is_repeated(record) => {}
            (Record::Memory(memory), _) => is_landmark |= self.memory(id, process, memory, now),
            (_, Some(mark)) => is_landmark |= self.mark(id, mark, now.number),
            (Record::Title { .. }, _) => _ = log.states.replace(kept, Topic::Title, now.number),
            (Record::Census(census), _) => log.states.census(kept, census, now.number),
            (&Record::KvCache { context, call, .. }, _) => {
                log.states.kv_call(kept, context, call, now.number)
            }
            (Record::Observation(Observation::Sample { began, cards }), _) => {
                kept.end(now.number, now.number + 1);
                self.samples.note(&mut self.instants, &self.view, (*began, cards), now);
            }
            _ => kept.open(now.number),
        }
        if lived.is_some_and(|lived| living(&self.ledger) < lived) {
            self.kept.keep(now.number);
            is_landmark = true;
        }
        if is_landmark {
            self.instants.landmark(now, process);
            self.samples.landmark(&mut self.instants);
        }
        Ok(())
    }

    /// Says whether it is a landmark.
    fn memory(
        &mut self,
        id: LogId,
        process: Option<ProcessId>,
        memory: &Memory,
        now: Instant,
    ) -> bool {
        let (log, kept, number) = (&mut self.logs[id.0], &mut self.kept, now.number);
        let span = log.spans.innermost().or(self.span);
        let is_reference = log.references.note(kept, &mut self.exports, memory, now, span);
        match *memory {
            Memory::Allocate { origin, .. } | Memory::Tensor { origin, .. } => {
                // A refusal is undone if the thread's next request succeeds.
                let undone = log.refused.extract_if(.., |(thread, _)| *thread == origin.thread);
                undone.for_each(|(_, refusal)| kept.need(refusal, number));
            }
            Memory::Reserve { pool, bytes: Some(bytes), .. } => {
                log.states.measure(kept, Topic::Reserve(pool), number, bytes)
            }
            Memory::Reserve { pool, bytes: None, .. } => {
                log.states.finish(kept, &Topic::Reserve(pool), number)
            }
            Memory::Failed { origin, .. } => {
                log.refused.retain(|(thread, _)| *thread != origin.thread);
                log.refused.push((origin.thread, number));
            }
            Memory::Info { .. } if log.readings < FIRST_READINGS => {
                log.readings += 1;
                kept.open(number);
                return true;
            }
            Memory::Info { .. } | Memory::Overhead { .. } | Memory::Folded { .. } => {}
            _ if is_reference => {}
            _ => kept.open(number),
        }
        if !matches!(memory, Memory::Release { .. } | Memory::TensorEnd { .. }) {
            process.inspect(|process| self.instants.raise_peaks(&self.ledger, *process, now));
        }
        if self.ledger.is_exact() {
            self.instants.note_level(&self.ledger, now);
        }
        false
    }

    /// Says whether it is a landmark.
    fn mark(&mut self, id: LogId, mark: Mark, number: Number) -> bool {
        let (log, kept) = (&mut self.logs[id.0], &mut self.kept);
        match mark {
            Mark::Begin { name, .. } => {
                log.counts.totals.spans += 1;
                self.span = Some(number);
                return log.spans.begin(kept, name, number);
            }
            Mark::End { .. } => {
                let is_first = log.spans.end(kept, number);
                self.span = log.spans.innermost();
                return is_first;
            }
            Mark::Collecting { .. } => _ = log.states.replace(kept, Topic::Collecting, number),
            Mark::Count { pool, device, bytes } => {
                log.states.measure(kept, Topic::Count(pool, device), number, bytes.0)
            }
            _ => {
                kept.open(number);
                return !mark.is_definition();
            }
        }
        false
    }

    /// Gives the instants, in order.
    fn weed(&mut self) -> Vec<Instant> {
        let numbers = |all: &[Instant]| all.iter().map(|it| it.number).collect::<Vec<_>>();
        let in_order = |mut all: Vec<Instant>| {
            all.sort_unstable();
            all.dedup();
            all
        };
        // Each has the record that ends it too.
        while 2 * self.kept.count_at(&numbers(&in_order(self.instants.of_periods().collect())))
            > self.budget
            && self.instants.coarsen()
        {}
        let examples = || self.logs.iter().flat_map(|log| log.counts.examples());
        let needed = examples().filter_map(|(example, is_needed)| is_needed.then_some(example));
        let instants =
            in_order(self.instants.all().chain(self.samples.all()).chain(needed).collect());
        let pending = self.logs.iter().filter_map(|log| log.references.freeing());
        let roots = examples().map(|(example, _)| example.number).chain(pending);
        self.kept.weed(&numbers(&instants), roots.chain(self.exports.in_transit(self.ledger.now)));
        self.exports.forget_dropped(&self.kept, self.ledger.now);
        for log in &mut self.logs {
            log.states.forget_dropped(&self.kept);
            log.refused.retain(|(_, refusal)| self.kept.has(*refusal));
        }
        self.weed_at = 2 * self.kept.all().len() + BETWEEN_WEEDINGS;
        instants
    }
}
