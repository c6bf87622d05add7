//! Places whose live bytes keep rising as the program repeats its work.
//! `docs/reference/growth.md` states the rule for users.
//!
//! `rise` says whether one stack was rising, `group` which rises have one cause, and `doubt` whether
//! they are a leak.

mod calls;
mod doubt;
mod group;
mod rise;
mod steps;

use std::time::Duration;

use foldhash::HashSet;
use gputrace_format::Time;

use super::{Evidence, Finding, GROWING, Reason, allowed, holder};
use crate::analysis::Analysis;
use crate::ledger::{DeviceId, Manner, ProcessId, SpanId, StackRef};
use crate::settings::Allowance;
use crate::units::Bytes;
use crate::views::growth::{Moment, Occasion};
use crate::views::holders::{Hold, Part, Search};
pub use doubt::Doubt;
use doubt::Scene;
use group::Group;
use rise::Rise;

/// Where no spans mark the steps, less than this is no finding.
const MIN_STEPS: u64 = 8;
const MIN_BYTES: Bytes = Bytes(16 << 20);

#[derive(Clone, Debug)]
pub struct Growth {
    pub process: ProcessId,
    /// `None` is pinned host memory.
    pub device: Option<DeviceId>,
    /// The test within which it all happened.
    pub test: Option<SpanId>,
    /// What each stack held, the largest first.
    pub parts: Vec<Part>,
    pub are_tensors: bool,
    pub steps: u64,
    pub bytes_per_step: Bytes,
    pub bytes_per_second: f64,
    /// `None` for the host, and for memory that was released. Zero if the process has run out.
    pub until_full: Option<Duration>,
    /// When an allocation failed, if it was rising then.
    pub ran_out: Option<Time>,
    pub curve: Vec<(Time, Bytes)>,
    /// What keeps it, the largest first. Each has only the parts that belong to this growth.
    pub holds: Vec<Hold>,
    pub doubt: Option<Doubt>,
    /// The entry of the settings that fits it, whatever its size.
    pub allowance: Option<Allowance>,
}

impl Growth {
    pub fn bytes(&self) -> Bytes {
        self.parts.iter().map(|part| part.bytes).sum()
    }

    pub fn has(&self, stack: StackRef) -> bool {
        self.parts.iter().any(|part| part.stack == stack)
    }

    pub fn reason(&self) -> Reason {
        match (self.doubt, &self.allowance) {
            (Some(doubt), _) => Reason::MaybeGrowth(doubt),
            (None, Some(entry)) if self.bytes() <= entry.size => Reason::AllowedGrowth,
            (None, _) => Reason::Growth,
        }
    }
}

/// All of the run's. It works on a live ledger too.
pub fn find(analysis: &Analysis) -> Vec<Finding> {
    let all = analysis.ledger.processes.iter().flat_map(|(id, _)| of_process(analysis, id));
    all.map(finding).collect()
}

pub fn finding(growth: Growth) -> Finding {
    let (bytes, stack) = (growth.bytes(), growth.parts[0].stack);
    let (span, process, device) = (growth.test, Some(growth.process), growth.device);
    let bare = Finding::new(growth.reason(), Evidence::Growth(Box::new(growth)));
    Finding { bytes, stack, span, process, device, ..bare }
}

pub(super) fn add(analysis: &Analysis, findings: &mut Vec<Finding>) {
    let growth = find(analysis);
    steps::settle(&analysis.ledger, &growth, findings);
    findings.extend(growth);
}

/// Those that were rising when the process was last refused memory, before it is known what that
/// refusal leads to.
pub fn rising_stacks(analysis: &Analysis, process: ProcessId) -> HashSet<StackRef> {
    let moments = analysis.views.growth.of(process).and_then(|trends| trends.moments.last());
    let rises = moments.into_iter().flat_map(|moment| {
        moment.trends.iter().filter_map(|(key, trend)| Rise::of(*key, trend, moment.clock))
    });
    rises.filter(|rise| rise.added() >= MIN_STEPS).map(|rise| rise.stack).collect()
}

/// Of a place that was rising at several moments, the latest counts, unless only that is in doubt.
pub fn of_process(analysis: &Analysis, process: ProcessId) -> Vec<Growth> {
    let Some(trends) = analysis.views.growth.of(process) else { return Vec::new() };
    let latest = trends.latest(&analysis.ledger, process);
    let mut found: Vec<Growth> = Vec::new();
    for moment in trends.moments.iter().chain([&latest]) {
        for mut growth in at_moment(analysis, process, moment) {
            let is_same = |known: &&mut Growth| {
                (known.device, known.test) == (growth.device, growth.test)
                    && growth.parts.iter().any(|part| known.has(part.stack))
            };
            match found.iter_mut().find(is_same) {
                Some(known) if known.doubt.is_none() && growth.doubt.is_some() => {}
                Some(known) if known.doubt.is_none() && known.bytes() >= growth.bytes() => {}
                Some(known) => {
                    growth.ran_out = known.ran_out.or(growth.ran_out);
                    *known = growth;
                }
                None => found.push(growth),
            }
        }
    }
    found
}

fn at_moment(analysis: &Analysis, process: ProcessId, moment: &Moment) -> Vec<Growth> {
    let ledger = &analysis.ledger;
    let rises = moment.trends.iter().filter_map(|(key, trend)| Rise::of(*key, trend, moment.clock));
    let rises = rises.filter(|rise| ledger.stacks[rise.stack].state_for.is_none());
    let rises = rises.filter(|rise| match (moment.occasion, steps::test_of(ledger, rise)) {
        (Occasion::TestEnd(ended), test) => test == Some(ended) && !rise.has_fallen,
        (Occasion::OutOfMemory(_), Some(test)) => rise.first().time >= ledger.scopes[test].began,
        (_, test) => test.is_none(),
    });
    // The first search after the moment knows best, and then the latest before it.
    let all = analysis.views.holders.searches(process);
    let (before, after) = all.split_at(all.partition_point(|search| search.time < moment.time));
    let searches: Vec<&Search> = after.iter().chain(before.iter().rev()).collect();
    let groups = group::of(rises.collect(), &searches);
    groups.iter().filter_map(|group| judge(analysis, process, moment, group)).collect()
}

fn judge(
    analysis: &Analysis,
    process: ProcessId,
    moment: &Moment,
    group: &Group,
) -> Option<Growth> {
    let (ledger, largest) = (&analysis.ledger, group.largest());
    let (trends, settings) = (analysis.views.growth.of(process)?, &analysis.policies.default);
    let test = steps::test_of(ledger, largest);
    let has_spans = group.spans() >= GROWING as u64 && steps::are_steps(ledger, largest);
    let steps = if has_spans { group.spans() } else { group.repetitions() };
    let is_enough = has_spans || (steps >= MIN_STEPS && group.bytes() >= MIN_BYTES);
    let has_run_out = matches!(moment.occasion, Occasion::OutOfMemory(_));
    let is_fatal = has_run_out && is_fatal(analysis, process, moment, test);
    let scene = Scene { ledger, process, trends, moment, group, steps, has_spans, is_fatal };
    if !is_enough || group.bytes() < settings.min_leak || scene.is_one_pass() {
        return None;
    }
    let doubt = scene.doubt();
    // These are plainly sound, or else the test's own business.
    let is_passing = doubt == Some(Doubt::Released) && (has_run_out || !group.piles_up());
    if is_passing || (doubt.is_some() && test.is_some()) {
        return None;
    }
    let bytes_per_second = group.bytes_per_second();
    let until_full = match largest.device {
        Some(_) if has_run_out => Some(Duration::ZERO),
        Some(device) if !largest.has_fallen => {
            let seconds = room(analysis, moment, device).0 as f64 / bytes_per_second;
            Duration::try_from_secs_f64(seconds).ok()
        }
        _ => None,
    };
    let holds = group.holds();
    let fits = |entry: &&Allowance| {
        let holder = holds.first().map(|hold| hold.path.as_str()).unwrap_or_default();
        allowed::is_at(ledger, entry, largest.stack)
            && entry.holder.as_ref().is_none_or(|pattern| holder::fits(pattern, holder))
    };
    Some(Growth {
        process,
        device: largest.device,
        test,
        parts: group.rises.iter().map(Rise::part).collect(),
        are_tensors: largest.are_tensors,
        steps,
        bytes_per_step: group.bytes_per_step(steps),
        bytes_per_second,
        until_full,
        ran_out: has_run_out.then_some(moment.time),
        curve: group.curve(),
        allowance: settings.allow.iter().find(fits).cloned(),
        holds,
        doubt,
    })
}

/// Whether the failure failed its test, or else ended the process before it had done much more.
fn is_fatal(analysis: &Analysis, process: ProcessId, at: &Moment, test: Option<SpanId>) -> bool {
    let (ledger, views) = (&analysis.ledger, &analysis.views);
    if let Some(test) = test {
        return ledger.scopes[test].failed;
    }
    let end = ledger.processes.end_of(ledger.processes[process].identity());
    let has_failed = match end.and_then(|end| end.manner) {
        Some(Manner::Exit(Some(1..)) | Manner::Signal(_)) => true,
        _ => views.holders.shutdown(process).is_some_and(|it| it.exception.is_some()),
    };
    let work = views.growth.of(process).map_or(0, |trends| trends.clock.work);
    has_failed && work - at.clock.work <= at.clock.work / 8
}

/// What the process could still have had, with the driver's own and other jobs' memory taken off.
fn room(analysis: &Analysis, moment: &Moment, device: DeviceId) -> Bytes {
    let samples = analysis.views.samples.balances.get(&device).into_iter().flatten();
    let sampled = samples.rev().find(|(time, _)| *time <= moment.time);
    let untraced = sampled.map_or(Bytes::ZERO, |(_, it)| it.overhead + it.foreign + it.unmatched);
    let told = Bytes(analysis.ledger.devices[device].unbooked.max(0) as u64);
    let room = moment.room.iter().find(|(other, _)| *other == device);
    room.map_or(Bytes::ZERO, |(_, room)| *room - untraced.max(told))
}
