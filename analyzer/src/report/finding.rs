//! A finding as the report gives it.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::Serialize;

use super::oom::{Fragmentation, Oom, Victim};
use super::places::Clues;
use super::{Builder, Frame, Growth, Kind, Origin, Orphan, oom, wording};
use crate::ledger::{SpanId, SpanKind};
use crate::rules::oom::{Cause, Diagnosis};
use crate::rules::{self, Accepted, Blind, Evidence, Footprint, Leftovers};
use crate::units::{Bytes, count};

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Finding {
    /// Its place in `runs`.
    pub run: usize,
    pub kind: Kind,
    pub reason: &'static str,
    pub fails: bool,
    /// Whether it calls for attention. An `oom` among another finding's `victims` does not,
    /// unless a growth has killed its process.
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
    /// What a search of the Python heap found to hold it, a line each.
    pub held_by: Vec<String>,
    pub full_pool: Option<FullPool>,
    /// For a `growth`: its steps, its rate and its curve.
    pub growth: Option<Growth>,
    /// For an `orphan`: the living process, and what became of its parent.
    pub orphan: Option<Orphan>,
    /// For an `oom` on a card, its figures and its cause.
    pub oom: Option<Oom>,
    /// For a `fragmented` cache, and an `oom` whose cause is `fragmentation`.
    pub fragmentation: Option<Fragmentation>,
    /// The failures that its memory caused, or for an `oom`, the later ones with the same cause.
    /// The earliest comes first, and the last line of `details` sums them up.
    pub victims: Vec<Victim>,
    #[serde(flatten)]
    pub origin: Origin,
    pub holders: Vec<Holder>,
    /// The functions that lead to it whichever test calls them, as `FILE:FUNCTION`, innermost first.
    pub place: Vec<String>,
    /// For `allowed`: the `reason` of the entry in the settings that allows it.
    pub allowed_because: Option<String>,
    #[serde(skip)]
    pub footprint: Option<Footprint>,
    #[serde(skip)]
    pub(super) clues: Clues,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Holder {
    pub pid: u32,
    pub name: String,
    pub test: Option<String>,
    pub fixture: Option<String>,
    pub bytes: Bytes,
    /// In an `oom`: the process's `LOCAL_RANK`, or Open MPI's or Slurm's number for it.
    pub rank: Option<usize>,
    /// In an `oom`: the cause that it would be, as the finding's `reason` names causes, or `own`.
    pub role: Option<&'static str>,
    /// In an `oom`: whether the cause names it.
    pub is_culprit: bool,
    /// In an `oom`: the pool, if it is a pool's reserve and not memory in use.
    pub pool: Option<String>,
    /// In an `oom`: where it was allocated; null for several small sites together.
    pub site: Option<Frame>,
    /// In an `oom`: `site`, or its caller if `site` is in a helper that several lines call.
    pub distinct_site: Option<Frame>,
    /// In an `oom`: the user's line that called `site`'s function.
    pub caller: Option<Frame>,
    /// In an `oom`, for gradients: the line of the forward pass that they belong to.
    pub forward_site: Option<Frame>,
    /// In an `oom`, for llama.cpp: `weights`, `KV cache` or `compute buffers`. For PyTorch:
    /// `parameters`, `gradients`, `optimizer state` or `activations`.
    pub purpose: Option<&'static str>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct FullPool {
    pub held_tokens: u64,
    pub capacity_tokens: u64,
    pub batch_tokens: Option<u32>,
    pub failed_calls: u64,
    pub failed_tests: Vec<String>,
}

impl Finding {
    /// Its holders, with those that differ only by their tests as one. The largest comes first.
    pub fn holders_by_line(&self) -> Vec<Holder> {
        let mut merged: Vec<(Holder, usize)> = Vec::new();
        for holder in &self.holders {
            let is_alike = |(known, _): &&mut (Holder, usize)| {
                let key = |it: &Holder| (it.pid, it.role, it.purpose, it.test.is_some());
                let lines = |it: &Holder| (it.distinct_site.clone(), it.forward_site.clone());
                key(known) == key(holder)
                    && lines(known) == lines(holder)
                    && (&known.fixture, &known.pool) == (&holder.fixture, &holder.pool)
                    && known.test != holder.test
            };
            match merged.iter_mut().find(is_alike) {
                Some((known, tests)) => {
                    known.bytes += holder.bytes;
                    known.is_culprit |= holder.is_culprit;
                    *tests += 1;
                }
                None => merged.push((holder.clone(), 1)),
            }
        }
        merged.sort_by_key(|(holder, _)| Reverse(holder.bytes));
        let named = merged.into_iter().map(|(holder, tests)| match tests {
            1 => holder,
            _ => Holder { test: Some(count(tests, "test")), ..holder },
        });
        named.collect()
    }
}

impl Builder<'_> {
    pub fn finding(&self, found: &rules::Finding) -> Finding {
        let scopes = &self.ledger.scopes;
        let span = found.span.map(|span| &scopes[span]);
        let test = found.span.and_then(|span| self.test_name(scopes.outermost(span)));
        let fixture = match (span, &found.evidence) {
            (Some(span), _) if matches!(span.kind, SpanKind::Fixture { .. }) => Some(&*span.name),
            (_, Evidence::Leftovers(left)) => left.fixture.as_deref(),
            (_, Evidence::Oom(oom)) => oom.fixture.as_deref(),
            (_, Evidence::HostOom { fixture, .. }) => fixture.as_deref(),
            _ => None,
        };
        let holders = found.holders().into_iter().map(|(id, bytes)| Holder {
            pid: self.ledger.processes[id].start.key.pid,
            name: self.ledger.processes[id].name.clone(),
            test: test.clone(),
            fixture: fixture.map(Into::into),
            bytes,
            ..Holder::default()
        });
        let mut holders: Vec<_> = holders.collect();
        holders.sort_by_key(|holder| Reverse(holder.bytes));
        let (words, overheads) = (wording::of(self, found), &self.views.samples.overheads);
        let is_beside = |oom: &Diagnosis| oom.death.is_some() && oom.cause == Cause::Growth;
        let is_under_cause = found.oom().is_some_and(|oom| oom.is_under_cause && !is_beside(oom));
        let mut finding = Finding {
            kind: found.reason.kind(),
            reason: found.reason.name(),
            fails: found.fails(),
            urgent: (found.reason.is_urgent() && !is_under_cause) || !found.victims.is_empty(),
            details: words.lines(),
            held_by: words.held_by,
            message: words.message,
            fix: words.fix,
            bytes: found.bytes,
            overhead_bytes: found
                .process
                .zip(found.device)
                .and_then(|it| overheads.get(&it).copied()),
            device: found.device.map(|device| self.uuid(device)),
            pid: found.process.map(|process| self.ledger.processes[process].start.key.pid),
            attempt: span.filter(|_| test.is_some()).map(|span| span.attempt),
            test,
            fixture: fixture.map(Into::into),
            orphan: self.orphan(found),
            victims: found.victims.iter().map(|victim| self.victim(victim)).collect(),
            origin: self.origin(found.stack),
            holders,
            place: self.ledger.stacks.place_name(found.stack).to_vec(),
            ..Finding::default()
        };
        self.add_evidence(&mut finding, found);
        let process = found.process.map(|process| &self.ledger.processes[process]);
        let death = process.zip(found.death()).map(oom::wording::of_death);
        finding.details.extend(death.clone());
        finding.details.extend(oom::wording::of_victims(&finding.victims, found.oom().is_some()));
        let wording::Words { phrase, processes, details: remarks, .. } = words;
        finding.clues = Clues { phrase, processes, remarks, death, ..self.clues(found, &finding) };
        finding
    }

    fn add_evidence(&self, finding: &mut Finding, found: &rules::Finding) {
        match &found.evidence {
            Evidence::Leftovers(left) => self.add_leftovers(finding, left, found.reason),
            Evidence::Growth(growth) => self.add_growth(finding, growth),
            Evidence::Survivor { allocations, .. } => finding.allocations = *allocations,
            Evidence::SlowReturn { delay } => {
                finding.delay_seconds = delay.map(|it| it.as_secs_f64())
            }
            Evidence::Oom(oom) => {
                finding.oom = Some(self.oom(oom));
                finding.held_by = super::oom::kept::held_by(oom);
                finding.fragmentation = oom.cache.as_ref().map(|cache| self.fragmentation(cache));
                finding.overlapping_tests = self.test_names(&oom.overlapped);
                finding.holders.extend(oom.tally.shares.iter().map(|share| self.holder_of(share)));
            }
            Evidence::Fragmented(cache) => finding.fragmentation = Some(self.fragmentation(cache)),
            Evidence::PoolFull(blockage) => {
                finding.full_pool = Some(FullPool {
                    held_tokens: blockage.held,
                    capacity_tokens: blockage.capacity,
                    batch_tokens: blockage.batch,
                    failed_calls: blockage.refusals,
                    failed_tests: self.test_names(&blockage.victims),
                })
            }
            Evidence::OverLimit { .. } | Evidence::Blind(Blind::UnfinishedTest) => {
                let runner = found.span.map(|span| self.ledger.scopes.runner_of_span(span));
                finding.pid = runner.map(|runner| runner.identity.1.pid);
            }
            Evidence::Foreign { pid, .. }
            | Evidence::Blind(Blind::UnfinishedSuite { pid, .. } | Blind::Untraced { pid, .. }) => {
                finding.pid = Some(*pid)
            }
            _ => {}
        }
    }

    fn add_leftovers(&self, finding: &mut Finding, left: &Leftovers, reason: rules::Reason) {
        (finding.allocations, finding.are_tensors) = (left.allocations, left.are_tensors);
        finding.overlapping_tests = self.test_names(&left.overlapped);
        finding.delay_seconds = left.delay.map(|delay| delay.as_secs_f64());
        finding.footprint.clone_from(&left.footprint);
        if let (Some(Accepted::Allowance { entry, .. }), rules::Reason::Allowed) =
            (&left.accepted, reason)
        {
            finding.allowed_because = Some(entry.reason.clone());
        }
    }

    fn test_names(&self, spans: &[SpanId]) -> Vec<String> {
        spans.iter().filter_map(|span| self.test_name(*span)).collect()
    }
}
