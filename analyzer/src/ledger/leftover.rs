//! Blocks that outlived their span, and what became of them. The rules read little else.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use gputrace_format::Time;

use super::ids::{BlockId, RunnerId};
use super::{DeviceId, Facts, Ledger, Nature, ProcessId, SiteId, SpanId, SpanKind, Sweep};
use crate::units::Bytes;

pub struct Leftover {
    pub facts: Facts,
    /// The living processes that held it when its span ended.
    pub holders: Vec<ProcessId>,
    pub fate: Fate,
    /// How many tests, this one included, had something left at its site by then.
    pub streak: usize,
    /// The open fixture whose value refers to it.
    pub kept_by: Option<SpanId>,
    /// A frame of its test's exception refers to it.
    pub is_in_traceback: bool,
    /// For a tensor in a mostly idle segment, that segment's size and its idle part.
    pub pins: Option<(Bytes, Bytes)>,
    /// For a rise in a pool's count, that pool.
    pub counted_in: Option<Arc<str>>,
    /// What the gate found to hold it.
    pub explanation: Option<Arc<str>>,
    trend: Option<Trend>,
}

pub enum Fate {
    Held,
    Released(Release),
    /// The gate freed it, just before its span ended.
    Swept(Sweep),
    /// Its holder's log says nothing of it after that time.
    Unknown(Time),
}

#[derive(Clone)]
pub struct Release {
    /// It was gone by `at`, and still there at `held`. A kill leaves a gap between them.
    pub at: Time,
    pub held: Time,
    /// A wide fixture was finishing, or might have been.
    pub with_fixture: bool,
    /// It was never freed, but went when its holder ended.
    pub with_process: bool,
}

/// Each worker of a parallel run, and each card, warms up by itself. Contexts have no site.
type Trend = (RunnerId, Option<DeviceId>, Option<SiteId>);

/// For each trend, the tests that have blocks left there, and how many.
pub type Trends = HashMap<Trend, BTreeMap<SpanId, u64>>;

impl Ledger {
    pub(super) fn note_leftover(&mut self, id: SpanId, block: BlockId, kept_by: Option<SpanId>) {
        let Some(mut facts) = self.blocks.all.get(&block).map(|held| held.facts.clone()) else {
            return;
        };
        let tensors = &self.processes[facts.process].tensors;
        // A segment's tensors answer for themselves, so only the rest of it is left.
        if facts.is_segment() && tensors.are_visible() {
            (facts.bytes, facts.nature) = (tensors.idle(&facts), Nature::Cache);
        }
        let pins = (facts.nature == Nature::Tensor).then(|| self.pinned_by(&facts)).flatten();
        let counted_in = self.counted_pools.get(&block).cloned();
        let (span, Some(held)) = (&mut self.spans[id], self.blocks.all.get_mut(&block)) else {
            return;
        };
        if facts.device.is_none()
            || facts.nature == Nature::External
            || (facts.nature == Nature::Cache && facts.bytes == Bytes::ZERO)
        {
            return;
        }
        let mut holders = held.holders.clone();
        holders.retain(|holder| self.processes[*holder].ended.is_none());
        holders.sort_unstable();
        holders.dedup();
        let started_here =
            self.processes[facts.process].started_by.as_ref().is_some_and(|by| by.span == id);
        let trend = match facts.nature {
            _ if span.kind != SpanKind::Test => None,
            Nature::Context => started_here.then_some((span.runner, None, None)),
            Nature::Allocation(_) | Nature::Tensor | Nature::Counted => {
                Some((span.runner, facts.device, Some(self.stacks.all[facts.stack].trend)))
            }
            _ => None,
        };
        let streak = trend.map_or(1, |trend| {
            let tests = self.trends.entry(trend).or_default();
            *tests.entry(id).or_default() += 1;
            tests.len()
        });
        held.leftovers.push((id, span.leftovers.len()));
        span.leftovers.push(Leftover {
            facts,
            holders,
            fate: Fate::Held,
            streak,
            kept_by,
            is_in_traceback: false,
            pins,
            counted_in,
            explanation: None,
            trend,
        });
    }

    pub(super) fn note_swept(&mut self, block: BlockId, facts: &Facts, own: SpanId) {
        let runner = &self.runners[self.spans[own].runner];
        if let Some(sweep) = runner.sweep
            && facts.in_use_on().is_some()
            && self.processes[facts.process].identity() == runner.identity
            && self.spans[own].blocks.contains(&block)
        {
            let (facts, holders, fate) = (facts.clone(), vec![facts.process], Fate::Swept(sweep));
            let leftover = Leftover {
                facts,
                holders,
                fate,
                streak: 1,
                kept_by: None,
                is_in_traceback: false,
                pins: None,
                counted_in: self.counted_pools.get(&block).cloned(),
                explanation: None,
                trend: None,
            };
            self.spans[own].leftovers.push(leftover);
        }
    }

    pub(super) fn seal_fates(&mut self, entries: &[(SpanId, usize)], last: ProcessId, held: Time) {
        for &(id, index) in entries {
            let runner = &self.runners[self.spans[id].runner];
            let release = Release {
                at: self.now,
                held,
                with_process: self.processes[last].ended.is_some(),
                with_fixture: runner.may_be_ending_fixture(),
            };
            let leftover = &mut self.spans[id].leftovers[index];
            let process = &self.processes[last];
            let is_lost = process.lost
                || (leftover.facts.nature == Nature::Tensor && process.tensors.was_given_up);
            leftover.fate = if is_lost { Fate::Unknown(held) } else { Fate::Released(release) };
            if let Some(tests) = leftover.trend.and_then(|trend| self.trends.get_mut(&trend))
                && let Some(blocks) = tests.get_mut(&id)
            {
                *blocks -= 1;
                if *blocks == 0 {
                    tests.remove(&id);
                }
            }
        }
    }
}

impl Leftover {
    /// The last time at which it is known to have been held.
    pub fn last_held(&self, ledger: &Ledger) -> Time {
        match &self.fate {
            Fate::Released(release) => release.held,
            Fate::Unknown(held) => *held,
            _ => {
                let living = self
                    .holders
                    .iter()
                    .map(|id| &ledger.processes[*id])
                    .filter(|process| process.ended.is_none());
                living.map(|process| process.last_seen).max().unwrap_or_default()
            }
        }
    }

    pub fn release(&self) -> Option<&Release> {
        if let Fate::Released(release) = &self.fate { Some(release) } else { None }
    }

    /// Whether nothing had shown it gone by `time`.
    pub fn outlived(&self, time: Time) -> bool {
        matches!(self.fate, Fate::Held) || self.release().is_some_and(|release| release.at > time)
    }
}
