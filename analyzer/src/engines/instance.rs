//! The engines of a run, each with its figures and its budget.

use std::collections::BTreeMap;

use gputrace_format::Time;

use super::formula::{real, settings, whole};
use super::profile::Profile;
use super::table::Table;
use super::{Budget, Family, Figures, Part, Rule, Source, budgets, refusal};
use crate::ledger::engines::{Journal, Step};
use crate::ledger::{DeviceId, Ledger, Process, ProcessId};
use crate::units::Bytes;

/// One process that has read the free memory of one card.
pub(super) struct Candidate {
    pub profile: Profile,
    /// By its title or its stacks.
    pub family: Option<Family>,
    /// Its first failure: what that was for, and its size.
    failed: Option<(Part, Bytes)>,
}

pub(super) type Candidates = BTreeMap<(ProcessId, DeviceId), Candidate>;

pub struct Instance {
    pub process: ProcessId,
    pub device: DeviceId,
    pub profile: Profile,
    pub figures: Figures,
    /// It shares its card with the one before it in the list.
    pub follows_another: bool,
    pub budget: Budget,
}

/// The engines that lived at or after `since`.
pub fn find(ledger: &Ledger, rules: &[Rule], since: Time) -> Vec<Instance> {
    let candidates = candidates(ledger, rules, since);
    let complaints: BTreeMap<_, _> = refusal::complainers(ledger, &candidates)
        .map(|(reading, family, fraction)| (reading.call.process, (family, fraction)))
        .collect();
    let mut engines: Vec<_> = candidates.iter().collect();
    engines.sort_by_key(|(key, _)| (key.1, ledger.engines.journals[key].began));
    let mut groups = Vec::<Vec<((ProcessId, DeviceId), Figures)>>::new();
    for (&key, candidate) in engines {
        let told = complaints.get(&key.0);
        let Some(family) = told.map(|told| told.0).or(candidate.family) else { continue };
        let mut figures = figures(ledger, key, candidate, family, told.and_then(|told| told.1));
        // Each rank of an engine may look at every card.
        if candidate.profile.peaks.sum() == Bytes::ZERO
            && ledger.shortages.readings[&key.0].call.device != Some(key.1)
        {
            continue;
        }
        let began = ledger.engines.journals[&key].began;
        let is_beside = |((process, device), one): &((ProcessId, DeviceId), Figures)| {
            *device == key.1 && one.weights != Bytes::ZERO && is_at_work(ledger, *process, began)
        };
        match groups.last_mut().filter(|group| group.iter().all(is_beside)) {
            Some(group) => {
                let left = group.last().map(|(_, one)| {
                    let kept = one.pool.unwrap_or_default() + one.graphs.unwrap_or_default();
                    one.free - one.weights - kept - one.later
                });
                figures.gap = left.unwrap_or_default() - figures.free;
                group.push((key, figures));
            }
            None => groups.push(vec![(key, figures)]),
        }
    }
    let mut instances = Vec::new();
    for members in groups {
        let first = instances.len();
        let (keys, figures): (Vec<_>, Vec<_>) = members.into_iter().unzip();
        for ((key, budget), figures) in keys.into_iter().zip(budgets(&figures)).zip(figures) {
            let ((process, device), profile) = (key, candidates[&key].profile.clone());
            let follows_another = instances.len() > first;
            instances.push(Instance { process, device, profile, figures, follows_another, budget });
        }
    }
    instances
}

/// An engine that its test has left behind is no partner to plan with.
fn is_at_work(ledger: &Ledger, process: ProcessId, time: Time) -> bool {
    let process = &ledger.processes[process];
    let scope = process.started_by.as_ref().and_then(|owner| ledger.spans[owner.span].ended);
    [process.ended, scope].iter().all(|end| end.is_none_or(|end| end > time))
}

pub(super) fn candidates(ledger: &Ledger, rules: &[Rule], since: Time) -> Candidates {
    let table = Table::new(rules);
    let (mut parts, mut families) = (BTreeMap::new(), BTreeMap::new());
    let mut part = |at| *parts.entry(at).or_insert_with(|| table.part_at(&ledger.stacks, at));
    let mut family = |step: &Step| match *step {
        Step::Reading { stack, .. } => {
            *families.entry(stack).or_insert_with(|| table.engine_at(&ledger.stacks, stack))
        }
        Step::Change(..) => None,
    };
    let journals = ledger.engines.journals.iter();
    let recent =
        journals.filter(|(key, _)| ledger.processes[key.0].ended.is_none_or(|end| end >= since));
    let describe =
        |(&(process, device), Journal { steps, .. }): (&(ProcessId, DeviceId), &Journal)| {
            let failures = ledger.shortages.failures.of(process);
            let here = failures.filter(|failure| failure.call.device == Some(device));
            let first = here.min_by_key(|failure| failure.call.at);
            let titled = table.engine_titled(&ledger.processes[process].name);
            let candidate = Candidate {
                profile: Profile::of(steps, ledger.devices[device].total, &mut part),
                family: titled.or_else(|| steps.iter().rev().find_map(&mut family)),
                failed: first.map(|failure| (part(failure.call.stack), failure.wanted)),
            };
            ((process, device), candidate)
        };
    recent.map(describe).collect()
}

/// A worker retitles itself, so its setting is on its launcher's line as a rule.
fn on_command_line(process: &Process, family: Family) -> Option<f64> {
    let ancestors = process.start.ancestors.iter().map(|ancestor| &ancestor.arguments);
    [&process.arguments].into_iter().chain(ancestors).find_map(|line| family.fraction_in(line))
}

pub(super) fn figures(
    ledger: &Ledger,
    (process, device): (ProcessId, DeviceId),
    Candidate { profile, failed, .. }: &Candidate,
    family: Family,
    told: Option<f64>,
) -> Figures {
    let failed_for = |parts: &[Part]| {
        failed.filter(|(part, _)| parts.contains(part)).map_or(Bytes::ZERO, |(_, bytes)| bytes)
    };
    let unplaced = failed_for(&[Part::Other, Part::Communication]);
    let (early, late) =
        if profile.has_pool() { (Bytes::ZERO, unplaced) } else { (unplaced, Bytes::ZERO) };
    let seen = |part: Part| profile.peaks[part] + failed_for(&[part]);
    let (graphs, transients) =
        (seen(Part::Graphs) + profile.graph_overhead, seen(Part::Transients));
    let has_run = profile.has_served || (profile.has_pool() && transients != Bytes::ZERO);
    let mut figures = Figures {
        weights: profile.loaded() + failed_for(&[Part::Weights]) + early,
        graphs: Some(graphs).filter(|bytes| *bytes != Bytes::ZERO || has_run),
        transients: Some(transients).filter(|bytes| *bytes != Bytes::ZERO),
        later: profile.later + late,
        pool: profile.has_pool().then_some(profile.peaks[Part::Kv]),
        is_cut_short: failed.is_some(),
        ..Figures::new(family, ledger.devices[device].total, profile.free_before_load())
    };
    let stated = told.or(on_command_line(&ledger.processes[process], family));
    if let Some(pool) = figures.pool.filter(|_| family.profiles()) {
        // Its pool shows what it allowed for. With no setting to go by, what failed was not in that.
        let surplus = |fraction: f64| {
            let share = if family == Family::Vllm { 1.0 } else { fraction };
            whole((real(pool) - figures.alone().kv(fraction)) / share)
        };
        let missed = stated.map_or(failed_for(&[Part::Graphs, Part::Transients]), surplus);
        figures.unprofiled = missed.min(figures.profiled());
    }
    let error = |fraction: &f64, pool: Bytes| (figures.alone().kv(*fraction) - real(pool)).abs();
    let inferred = |pool| settings().min_by(|a, b| error(a, pool).total_cmp(&error(b, pool)));
    let known = [
        (told, Source::Message),
        (stated, Source::CommandLine),
        (figures.pool.and_then(inferred), Source::Pool),
        (family.default_fraction(), Source::Default),
    ];
    figures.fraction = known.into_iter().find_map(|(fraction, source)| Some((fraction?, source)));
    let doubts = [
        (
            figures.weights == Bytes::ZERO,
            "No weights were seen to load, so the real lowest setting is higher.",
        ),
        (
            profile.is_obscure,
            "No rule matched its pool, so what it took later is left out; see engine-rules.",
        ),
        (figures.is_cut_short, "It ran out of memory, so it needs these figures at the least."),
    ];
    figures.assumptions.extend(doubts.iter().filter(|doubt| doubt.0).map(|doubt| doubt.1.into()));
    if figures.unprofiled >= Bytes::MIB {
        let missed = figures.unprofiled;
        figures.assumptions.push(format!("It took {missed} more than it had made room for."));
    }
    figures
}
