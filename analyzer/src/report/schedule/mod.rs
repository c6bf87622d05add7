//! What a scheduled run did, beside what its plan said.

mod card_order;
mod measure;

use std::collections::{BTreeSet, HashMap};

use schemars::JsonSchema;
use serde::Serialize;

use super::{Builder, Finding, Kind};
use crate::ledger::SpanId;
pub use crate::run::Why;
use crate::schedule::PerCard;
use crate::units::Bytes;
use card_order::CardOrders;

/// A test has outgrown its entry once it is over by this much, and by this part.
const SLACK: Bytes = Bytes(64 << 20);
const SLACK_PART: u64 = 50;

/// A run of `pytest -n N --gputrace-schedule`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Schedule {
    /// Its place in `runs`.
    pub run: usize,
    pub workers: usize,
    /// From the first test's start to the last one's end.
    pub seconds: f64,
    /// The tests one after another, each at the shorter of its time here and its time in the plan.
    pub serial_seconds: f64,
    /// In the order in which they began.
    pub tests: Vec<ScheduledTest>,
}

/// One attempt of a test.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ScheduledTest {
    pub id: String,
    pub attempt: u32,
    /// From 0. A worker that replaces another has the same number.
    pub worker: usize,
    /// Since the run's first record.
    pub from_seconds: f64,
    pub to_seconds: f64,
    /// Why it did not simply share a card by its entry.
    pub why: Option<Why>,
    /// Whether it ran out of memory beside other workers, and so ran again.
    pub was_starved: bool,
    /// The tests that held the card then.
    pub starved_by: Vec<String>,
    pub cards: Vec<ScheduledCard>,
}

/// A test with its fixtures on one card.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ScheduledCard {
    pub device: String,
    /// What was set aside for it. Tests that share a fixture have the largest need among them.
    pub booked_bytes: Bytes,
    pub is_alone: bool,
    /// Null if the plan does not know the test.
    pub planned_bytes: Option<Bytes>,
    /// What a plan from this run would say.
    pub needed_bytes: Bytes,
    pub has_outgrown: bool,
}

impl ScheduledTest {
    pub fn is_unknown(&self) -> bool {
        self.cards.iter().any(|card| card.planned_bytes.is_none())
    }

    /// The card on which it went furthest beyond its entry, if it did.
    pub fn outgrown(&self) -> Option<&ScheduledCard> {
        let beyond = self.cards.iter().filter(|card| card.has_outgrown);
        beyond.max_by_key(|card| card.needed_bytes - card.planned_bytes.unwrap_or_default())
    }
}

impl Builder<'_> {
    pub(super) fn schedule(
        &self,
        is_wanted: impl Fn(SpanId) -> bool,
        findings: &[Finding],
    ) -> Option<Schedule> {
        let (ledger, needs) = (self.ledger, &self.views.needs);
        let first = needs.bookings.keys().copied().find(|span| is_wanted(*span))?;
        let (measured, orders) = (self.measure(), CardOrders::new(self));
        let (mut tests, mut seconds, mut fixtures) = (Vec::new(), HashMap::new(), BTreeSet::new());
        for (id, entry) in measured.attempts.iter().filter(|(id, _)| is_wanted(*id)) {
            let Some((booking, seat)) = needs.bookings.get(id).zip(needs.seat_of(ledger, *id))
            else {
                continue;
            };
            let (span, needed) = (&ledger.scopes[*id], measured.plan.need(entry));
            let planned =
                booking.planned.as_ref().map(|(_, sizes)| PerCard::from_iter(sizes.clone()));
            let cards = orders.of(*id).cards.iter().enumerate().map(|(at, device)| {
                let planned = planned.as_ref().map(|planned| planned.on(at));
                let most = planned.map(|it| it + SLACK.max(Bytes(it.0 / SLACK_PART)));
                ScheduledCard {
                    device: self.uuid(*device),
                    booked_bytes: booking.booked.get(at).copied().unwrap_or_default(),
                    is_alone: booking.alone_on.contains(&at),
                    planned_bytes: planned,
                    needed_bytes: needed.on(at),
                    // An engine takes what it finds, so its figure differs from run to run.
                    has_outgrown: booking.why != Some(Why::SizesItself)
                        && most.is_some_and(|most| needed.on(at) > most),
                }
            });
            let is_used = |card: &ScheduledCard| {
                card.is_alone || card.booked_bytes + card.needed_bytes > Bytes::ZERO
            };
            tests.push(ScheduledTest {
                id: span.name.clone(),
                attempt: span.attempt,
                worker: seat.worker,
                from_seconds: self.seconds(span.began),
                to_seconds: self.seconds(span.ended.unwrap_or(ledger.now)),
                why: booking.why,
                was_starved: false,
                starved_by: Vec::new(),
                cards: cards.filter(is_used).collect(),
            });
            let in_plan = booking.planned.as_ref().map_or(f64::INFINITY, |(seconds, _)| *seconds);
            seconds.insert(&span.name, entry.seconds.min(in_plan));
            fixtures.extend(&entry.fixtures);
        }
        note_starved(&mut tests, findings);
        let set_ups = fixtures.into_iter().map(|key| measured.plan.fixtures[key].seconds);
        let mut seconds = Vec::from_iter(seconds.into_values().chain(set_ups));
        seconds.sort_by(f64::total_cmp);
        let end = tests.iter().map(|test| test.to_seconds).fold(0.0, f64::max);
        Some(Schedule {
            run: 0,
            workers: needs.seat_of(ledger, first)?.workers,
            seconds: end - tests.first()?.from_seconds,
            serial_seconds: seconds.into_iter().sum(),
            tests,
        })
    }
}

/// The attempt before each one that was run again for that reason.
fn note_starved(tests: &mut [ScheduledTest], findings: &[Finding]) {
    let again = tests.iter().filter(|test| test.why == Some(Why::Starved));
    for (id, attempt) in Vec::from_iter(again.map(|test| (test.id.clone(), test.attempt))) {
        let before = tests.iter_mut().find(|it| it.id == id && it.attempt + 1 == attempt);
        if let Some(test) = before.filter(|test| test.why != Some(Why::Starved)) {
            let failures = findings.iter().filter(|found| {
                found.kind == Kind::Oom
                    && found.test.as_ref() == Some(&id)
                    && found.attempt == Some(test.attempt)
            });
            let others: BTreeSet<_> =
                failures.flat_map(|found| found.overlapping_tests.clone()).collect();
            (test.was_starved, test.starved_by) = (true, others.into_iter().collect());
        }
    }
}
