//! What each process that may be an engine took from the driver, in order and by stack.
//!
//! Every engine reads the free memory as it starts, so only such processes have a journal. Which of
//! them are engines, and what each stack is for, depends on settings that the ledger does not have.

use std::collections::BTreeMap;

use gputrace_format::{Kind, Time};

use super::{DeviceId, Facts, Ledger, Nature, ProcessId, StackRef};
use crate::units::Bytes;

/// The first half of so many steps covers an engine's start, and is never condensed.
const MAX_STEPS: usize = 1 << 15;

#[derive(Default)]
pub struct Engines {
    pub journals: BTreeMap<(ProcessId, DeviceId), Journal>,
    /// Those whose processes live.
    open: Vec<(ProcessId, DeviceId)>,
}

pub struct Journal {
    pub began: Time,
    pub steps: Vec<Step>,
    /// The least that the card had free since then, by the driver's word and the books.
    pub least_free: Bytes,
    limit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Change(StackRef, i64),
    /// `unbooked` is what the card had in use beyond the run's allocations.
    Reading {
        stack: StackRef,
        free: Bytes,
        unbooked: i64,
    },
}

impl Engines {
    pub(super) fn close(&mut self, process: ProcessId) {
        self.open.retain(|(open, _)| *open != process);
    }
}

impl Journal {
    fn push(&mut self, step: Step) {
        match (self.steps.last_mut(), step) {
            (Some(Step::Change(last, sum)), Step::Change(stack, change))
                if *last == stack && sum.signum() == change.signum() =>
            {
                *sum = sum.saturating_add(change)
            }
            _ => self.steps.push(step),
        }
        if self.steps.len() >= self.limit {
            self.condense();
        }
    }

    /// Of the later steps, keeps each stack's net change up to the fullest moment and after it.
    fn condense(&mut self) {
        let later = self.steps.split_off(MAX_STEPS / 2).into_iter().filter_map(|step| match step {
            Step::Change(stack, change) => Some((stack, change)),
            Step::Reading { .. } => None,
        });
        let later: Vec<_> = later.collect();
        let sums = later.iter().scan(0i64, |sum, (_, change)| {
            *sum = sum.saturating_add(*change);
            Some(*sum)
        });
        let fullest = sums.enumerate().max_by_key(|(_, sum)| *sum).map_or(0, |(at, _)| at + 1);
        for stretch in [&later[..fullest], &later[fullest..]] {
            let mut net = BTreeMap::<StackRef, i64>::new();
            for (stack, change) in stretch {
                let sum = net.entry(*stack).or_default();
                *sum = sum.saturating_add(*change);
            }
            let mut net: Vec<_> = net.into_iter().filter(|(_, change)| *change != 0).collect();
            // Frees first, so that no peak is made up.
            net.sort_by_key(|(_, change)| *change);
            self.steps.extend(net.into_iter().map(|(stack, change)| Step::Change(stack, change)));
        }
        self.limit = MAX_STEPS.max(self.steps.len() * 3 / 2);
    }
}

fn taken_from(facts: &Facts) -> Option<DeviceId> {
    facts.allocated_on().filter(|_| facts.nature != Nature::Allocation(Kind::Managed))
}

impl Ledger {
    /// Call once a block is counted in or out of its card's totals.
    pub(super) fn count_in_engine(&mut self, facts: &Facts, adding: bool) {
        if adding {
            self.note_success(facts);
        }
        let Some(device) = taken_from(facts).filter(|_| !self.engines.open.is_empty()) else {
            return;
        };
        let (free, bytes) = (self.reckon_free(device), facts.bytes.beyond(Bytes::ZERO));
        for key in self.engines.open.iter().filter(|(_, on)| *on == device) {
            let Some(journal) = self.engines.journals.get_mut(key) else { continue };
            journal.least_free = journal.least_free.min(free);
            if key.0 == facts.process {
                journal.push(Step::Change(facts.stack, if adding { bytes } else { -bytes }));
            }
        }
    }

    pub(super) fn read_in_engine(
        &mut self,
        process: ProcessId,
        device: DeviceId,
        stack: StackRef,
        free: Bytes,
        unbooked: i64,
    ) {
        let journal = self.engines.journals.entry((process, device)).or_insert_with(|| {
            self.engines.open.push((process, device));
            let blocks = self.blocks.all.values().filter(|block| !block.settled);
            let own = blocks.map(|block| &block.facts).filter(|facts| facts.process == process);
            let mut held: Vec<_> = own.filter(|facts| taken_from(facts) == Some(device)).collect();
            held.sort_unstable_by_key(|facts| (facts.born, facts.address));
            let step = |facts: &Facts| Step::Change(facts.stack, facts.bytes.beyond(Bytes::ZERO));
            let steps = held.into_iter().map(step).collect();
            Journal { began: self.now, steps, least_free: free, limit: MAX_STEPS }
        });
        journal.least_free = journal.least_free.min(free);
        journal.push(Step::Reading { stack, free, unbooked });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_journal_stays_short_and_keeps_its_peak_and_its_sum() {
        let (began, least_free) = (Time(0), Bytes::ZERO);
        let mut journal = Journal { began, steps: Vec::new(), least_free, limit: MAX_STEPS };
        let (mut chance, mut sum, mut peak) = (fastrand::Rng::with_seed(7), 0, 0);
        for _ in 0..10 * MAX_STEPS {
            let change = chance.i64(-1000..=1002);
            journal.push(Step::Change(chance.usize(..50).into(), change));
            sum += change;
            peak = peak.max(sum);
        }
        let kept = journal.steps.iter().fold((0, 0), |(sum, peak), step| match step {
            Step::Change(_, change) => (sum + change, peak.max(sum + change)),
            Step::Reading { .. } => (sum, peak),
        });
        assert_eq!(kept, (sum, peak));
        assert!(journal.steps.len() < MAX_STEPS);
    }
}
