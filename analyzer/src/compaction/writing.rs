//! Lays out what is kept, with the counts of what is not.

use gputrace_format::past::{Entry, Past, Skipped};
use gputrace_format::{Record, Time};

use super::candidates::Candidate;
use super::counts::{Counts, combine};
use super::instants::Instant;
use crate::run::Mark;

/// `instants` are in order, and `all` has the counts of each log's records, kept or not.
pub fn write(kept: &[Candidate], instants: &[Instant], all: &[Counts]) -> Past {
    let mut writing = Writing { past: Past::default(), told: Vec::new() };
    writing.told.resize_with(all.len(), || Some(Counts::default()));
    let mut instants = instants.iter().peekable();
    let mut now = Time(0);
    for Candidate { number, time, entry, before, .. } in kept {
        while let Some(instant) = instants.next_if(|instant| instant.number < *number) {
            writing.past.push(instant.time, &Entry::Exact);
        }
        now = *time;
        match *entry {
            Entry::Record(log, ref record) => {
                writing.catch_up(log, *before, now);
                writing.count(log, record, Instant { number: *number, time: now });
            }
            Entry::End(log, _) => writing.close(log, &all[log as usize], now),
            _ => {}
        }
        writing.past.push(now, entry);
    }
    for instant in instants {
        now = instant.time;
        writing.past.push(now, &Entry::Exact);
    }
    (0..).zip(all).for_each(|(log, counts)| writing.close(log, counts, now));
    writing.past
}

struct Writing {
    past: Past,
    /// What each log's entries have told so far, until it is closed.
    told: Vec<Option<Counts>>,
}

impl Writing {
    fn catch_up(&mut self, log: u32, totals: Skipped, now: Time) {
        let Some(told) = &mut self.told[log as usize] else { return };
        let skipped = combine(totals, told.totals, u64::saturating_sub);
        if skipped != Skipped::default() {
            told.skip(&skipped);
            self.past.push(now, &Entry::Skipped(log, skipped));
        }
    }

    fn count(&mut self, log: u32, record: &Record, now: Instant) {
        let Some(told) = &mut self.told[log as usize] else { return };
        told.note(record, now);
        if let Record::Mark(text) = record
            && let Ok(Mark::Begin { .. }) = serde_json::from_str(text)
        {
            told.totals.spans += 1;
        }
    }

    fn close(&mut self, log: u32, all: &Counts, now: Time) {
        self.catch_up(log, all.totals, now);
        let omitted = self.told[log as usize].take().map(|told| all.beyond(&told));
        for (call, origin, count) in omitted.into_iter().flatten() {
            self.past.push(now, &Entry::Omitted(log, call, origin, count));
        }
    }
}
