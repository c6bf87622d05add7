//! A finding as the report gives it.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::Serialize;

use super::oom::{Oom, Victim};
use super::{Builder, Frame, Kind, Origin, Orphan, wording};
use crate::ledger::SpanKind;
use crate::rules;
use crate::settings::LeakKey;
use crate::units::Bytes;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Finding {
    /// Its place in `runs`.
    pub run: usize,
    pub kind: Kind,
    pub reason: &'static str,
    pub fails: bool,
    /// Whether a summary shows it in full. An `oom` among another finding's `victims` is not.
    pub urgent: bool,
    pub message: String,
    /// Who holds it and what became of it, a line each.
    pub details: Vec<String>,
    pub fix: Option<String>,
    pub bytes: Bytes,
    pub allocations: u64,
    pub overhead_bytes: Option<Bytes>,
    pub device: Option<String>,
    pub pid: Option<u32>,
    pub test: Option<String>,
    pub attempt: Option<u32>,
    pub fixture: Option<String>,
    pub overlapping_tests: Vec<String>,
    pub delay_seconds: Option<f64>,
    pub are_tensors: bool,
    /// What the gate found to hold it, a line each.
    pub held_by: Vec<String>,
    pub full_pool: Option<FullPool>,
    /// For an `orphan`: the living process, and what became of its parent.
    pub orphan: Option<Orphan>,
    /// For an `oom` on a card, its figures and its cause.
    pub oom: Option<Oom>,
    /// The failures that its memory caused, or for an `oom`, the later ones with the same cause.
    /// The earliest comes first, and the last line of `details` sums them up.
    pub victims: Vec<Victim>,
    #[serde(flatten)]
    pub origin: Origin,
    pub holders: Vec<Holder>,
    /// With the span that it belongs to, since a rerun has the same key.
    #[serde(skip)]
    pub key: Option<(LeakKey, usize)>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Holder {
    pub pid: u32,
    pub name: String,
    pub test: Option<String>,
    pub fixture: Option<String>,
    pub bytes: Bytes,
    /// In an `oom`: the cause that it would be, as the finding's `reason` names causes, or `own`.
    pub role: Option<&'static str>,
    /// In an `oom`: whether the cause names it.
    pub is_culprit: bool,
    /// In an `oom`: the pool, if it is a pool's reserve and not memory in use.
    pub pool: Option<String>,
    /// In an `oom`: where it was allocated; null for several small sites together.
    pub site: Option<Frame>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct FullPool {
    pub held_tokens: u64,
    pub capacity_tokens: u64,
    pub batch_tokens: Option<u32>,
    pub failed_calls: u64,
    pub failed_tests: Vec<String>,
}

impl Builder<'_> {
    pub fn finding(&self, found: &rules::Finding) -> Finding {
        let span = found.span.map(|span| &self.ledger.spans[span]);
        let test = found.span.and_then(|span| self.test_name(self.ledger.outermost(span)));
        let wide = span
            .filter(|span| matches!(span.kind, SpanKind::Fixture { .. }))
            .map(|span| span.name.clone());
        let fixture = wide.or(found.fixture.as_deref().map(Into::into));
        let holders = found.holders.iter().map(|(id, &bytes)| {
            let process = &self.ledger.processes[*id];
            Holder {
                pid: process.start.key.pid,
                name: process.name.clone(),
                test: test.clone(),
                fixture: fixture.clone(),
                bytes,
                role: None,
                is_culprit: false,
                pool: None,
                site: None,
            }
        });
        let mut holders: Vec<_> = holders.collect();
        holders.sort_by_key(|holder| Reverse(holder.bytes));
        let oom = found.oom.as_deref();
        holders.extend(
            oom.iter().flat_map(|oom| &oom.tally.shares).map(|share| self.holder_of(share)),
        );
        let words = wording::of(self, found);
        let is_under_cause = oom.is_some_and(|oom| oom.is_under_cause);
        Finding {
            run: 0,
            kind: found.reason.kind(),
            reason: found.reason.name(),
            fails: found.reason.fails(),
            urgent: (found.reason.is_urgent() && !is_under_cause) || !found.victims.is_empty(),
            oom: oom.map(|oom| self.oom(oom)),
            victims: found.victims.iter().map(|victim| self.victim(victim)).collect(),
            message: words.message,
            details: words.details,
            fix: words.fix,
            bytes: found.bytes,
            allocations: found.allocations,
            overhead_bytes: found
                .process
                .zip(found.device)
                .and_then(|place| self.ledger.watch.overheads.get(&place).copied()),
            device: found.device.map(|device| self.uuid(device)),
            pid: found
                .pid
                .or(found.process.map(|process| self.ledger.processes[process].start.key.pid)),
            attempt: span.filter(|_| test.is_some()).map(|span| span.attempt),
            test,
            fixture,
            overlapping_tests: found
                .overlapped
                .iter()
                .filter_map(|span| self.test_name(*span))
                .collect(),
            delay_seconds: found.delay.map(|delay| delay.as_secs_f64()),
            are_tensors: found.are_tensors,
            held_by: found
                .explanation
                .iter()
                .flat_map(|text| text.lines())
                .map(Into::into)
                .collect(),
            full_pool: found.blockage.as_ref().map(|blockage| FullPool {
                held_tokens: blockage.held,
                capacity_tokens: blockage.capacity,
                batch_tokens: blockage.batch,
                failed_calls: blockage.refusals,
                failed_tests: blockage
                    .victims
                    .iter()
                    .filter_map(|span| self.test_name(*span))
                    .collect(),
            }),
            orphan: self.orphan(found),
            origin: self.origin(found.stack),
            holders,
            key: found.key.clone().zip(found.span.map(usize::from)),
        }
    }
}
