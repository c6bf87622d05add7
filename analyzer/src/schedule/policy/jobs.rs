//! Turns the suite's tests into the jobs that suit these cards and workers.

use std::collections::BTreeMap;

use super::{Card, Scheduler};
use crate::schedule::job::{Job, STEP_SECONDS, Step, Why};
use crate::units::Bytes;

/// A worker's part of the suite is cut into at least this many batches of short tests.
const BATCHES: f64 = 50.0;
/// Only tests that need less than this part of a card are batched.
const SMALL: u64 = 16;

impl Scheduler<'_> {
    pub(super) fn queue_suite(&mut self) {
        let suite = self.suite;
        let share = suite.serial_seconds() / self.workers.len() as f64;
        let batch_seconds = STEP_SECONDS.min(share / BATCHES);
        let mut batches = BTreeMap::<_, (Vec<usize>, f64)>::new();
        for group in &suite.groups {
            if let [only] = group.tests[..]
                && let test = &suite.tests[only]
                && test.seconds < batch_seconds
                && let Some(uses_gpu) = self.batch_kind(only)
            {
                let (batch, seconds) = batches.entry((test.module(), uses_gpu)).or_default();
                if *seconds + test.seconds > batch_seconds {
                    self.queue_tests(&std::mem::take(batch), None);
                    *seconds = 0.0;
                }
                batch.push(only);
                *seconds += test.seconds;
                continue;
            }
            for piece in suite.pieces(group, share / 2.0) {
                let (refused, rest): (Vec<_>, Vec<_>) =
                    piece.iter().partition(|test| self.shortfall(**test).is_some());
                self.queue_tests(&refused, Some(Why::TooLarge));
                self.queue_tests(&rest, None);
            }
        }
        batches.into_values().for_each(|(batch, _)| self.queue_tests(&batch, None));
    }

    /// `Some` for a test that may share a job with others of its module, with whether it uses a GPU.
    fn batch_kind(&self, test: usize) -> Option<bool> {
        let (plan, entry) = (self.suite.plan, self.suite.tests[test].entry?);
        let (need, smallest) = (plan.need(entry), self.cards.iter().map(|card| card.total).min()?);
        let is_plain = !(plan.sizes_itself(entry) || entry.chooses_cards) && need.len() <= 1;
        let is_small = need.largest().0 < smallest.0 / SMALL && self.shortfall(test).is_none();
        (is_plain && is_small).then(|| !need.is_empty() || !entry.contexts.is_empty())
    }

    /// For a test that fits no worker's cards: what it needs of one, and what that has at best.
    pub fn shortfall(&self, test: usize) -> Option<(Bytes, Bytes)> {
        let (plan, entry) = (self.suite.plan, self.suite.tests[test].entry?);
        let least = plan.smallest_cards(entry);
        if plan.sizes_itself(entry) || least.len() > self.cards.len() {
            return None;
        }
        let is_fixed = plan.fixtures_of(entry).chain([entry]).any(|part| part.chooses_cards);
        let workers = self.workers.iter().take(if is_fixed { 1 } else { self.cards.len() });
        let worst = workers.map(|worker| {
            let each = (0..least.len()).map(|at| (least.on(at), self.cards[worker.card(at)].total));
            each.filter(|(least, total)| least > total).max_by_key(|(least, total)| *least - *total)
        });
        worst.min_by_key(|worst| worst.map(|(least, total)| least - total))?
    }

    pub(super) fn queue_tests(&mut self, mut tests: &[usize], why: Option<Why>) {
        if why == Some(Why::TooLarge) && !tests.is_empty() {
            let steps = vec![Step { tests: tests.to_vec(), ..Step::default() }];
            return self.queue.push(Job { steps, why, ..Job::default() });
        }
        let largest = self.cards.iter().map(|card| card.total).max().unwrap_or_default();
        while !tests.is_empty() {
            let mut job =
                Job::take(self.suite, &mut tests, largest - self.suite.plan.worker.context());
            self.suit_to_cards(&mut job);
            if let Some(why) = why {
                // It may have gone beyond the cards of its entry.
                self.give_all(&mut job, (0..self.cards.len()).collect(), why);
            }
            self.queue.push(job);
        }
    }

    fn suit_to_cards(&self, job: &mut Job) {
        let (count, smallest) = (self.cards.len(), self.cards.iter().map(|it| it.total).min());
        let lacks_cards = job.wants.last().is_some_and(|want| want.ordinal >= count);
        job.wants.retain(|want| want.ordinal < count);
        if smallest == Some(Card::UNKNOWN) {
            if lacks_cards || !job.wants.is_empty() || job.why.is_some() {
                job.run_alone([0], Why::UnknownCards);
            }
        } else if lacks_cards {
            job.run_alone(0..count, Why::TooFewCards);
        } else if job.why == Some(Why::Unknown) {
            job.run_alone([0], Why::Unknown);
            // So that it avoids a card which a tenant or an idle worker has mostly filled.
            let half = Bytes(smallest.unwrap_or_default().0 / 2);
            job.want(0).least = job.want(0).least.max(half);
        }
    }

    /// The job gets all that those cards have, with the card that has most as its first.
    pub(super) fn give_all(&self, job: &mut Job, ordinals: Vec<usize>, why: Why) {
        job.run_alone(ordinals, why);
        let spare = |home: &usize| self.cards[*home].total - self.cards[*home].others;
        job.home = job.home.or(self.workers.iter().rev().map(|it| it.home).max_by_key(spare));
    }
}
