//! The figures of an engine's formula, from what it was seen to do.

use super::formula::{Cache, Outcome, real, settings, whole};
use super::instance::Candidate;
use super::{Family, Figures, Part, Source};
use crate::ledger::{Ledger, Process};
use crate::units::Bytes;

/// Batches that never took this much were a few tokens, and say nothing of what a full one takes.
const LOAD: Bytes = Bytes(128 << 20);

/// A worker retitles itself, so its setting is on its launcher's line as a rule.
fn on_command_line(process: &Process, family: Family) -> Option<f64> {
    let ancestors = process.start.ancestors.iter().map(|ancestor| &ancestor.arguments);
    [&process.arguments].into_iter().chain(ancestors).find_map(|line| family.fraction_in(line))
}

pub(super) fn figures(ledger: &Ledger, candidate: &Candidate, family: Family) -> Figures {
    let Candidate { profile, complaints, .. } = candidate;
    let mut figures = measured(ledger, candidate, family);
    let told = complaints.last().and_then(|(_, complaint)| complaint.fraction);
    let stated = told.or(on_command_line(&ledger.processes[candidate.process], family));
    figures.fraction = [(told, Source::Message), (stated, Source::CommandLine)]
        .into_iter()
        .find_map(|(fraction, source)| Some((fraction?, source)))
        .or_else(|| {
            Some((inferred(&figures, figures.pool?, profile.hidden_rounding()), Source::Pool))
        })
        .or_else(|| Some((figures.default_fraction()?, Source::Default)));
    if let Some((mut pool, (fraction, _))) = figures.pool.zip(figures.fraction) {
        // SGLang's formula is exact, and so tells what PyTorch's rounding hides.
        let exact = whole(figures.alone().kv(fraction));
        if !family.profiles() && (pool - profile.hidden_rounding()..pool).contains(&exact) {
            (figures.later, figures.pool, pool) =
                (figures.later + pool - exact, Some(exact), exact);
        }
        if family.profiles() && stated.is_some() {
            // Its pool shows what it allowed for.
            let share = if family == Family::Vllm { 1.0 } else { fraction };
            let surplus = whole((real(pool) - figures.alone().kv(fraction)) / share);
            figures.unprofiled = (figures.unprofiled + surplus).min(figures.after_weights());
        }
        if !figures.is_cut_short {
            figures.outcome = Outcome::Ran { fraction, pool };
        }
    }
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
    if figures.unprofiled >= Bytes::MIB && figures.is_cut_short {
        let missed = figures.unprofiled;
        figures.assumptions.push(format!("It took {missed} more than it had made room for."));
    }
    figures
}

fn measured(ledger: &Ledger, candidate: &Candidate, family: Family) -> Figures {
    let Candidate { profile, failed, .. } = candidate;
    let failed_for = |parts: &[Part]| {
        failed.filter(|(part, _)| parts.contains(part)).map_or(Bytes::ZERO, |(_, bytes)| bytes)
    };
    let unplaced = failed_for(&[Part::Other, Part::Buffers, Part::Communication]);
    let (early, late) =
        if profile.has_pool() { (Bytes::ZERO, unplaced) } else { (unplaced, Bytes::ZERO) };
    let seen = |part: Part| profile.peaks[part] + failed_for(&[part]);
    let graphs = seen(Part::Graphs) + profile.graph_overhead;
    let transients = seen(Part::Transients) - profile.kept_transients();
    let has_run = profile.has_served || (profile.has_pool() && transients != Bytes::ZERO);
    let (free, parts) = (profile.free_before_load(), profile.breakdown());
    // The pool's tensors are rounded up, and SGLang's table of requests grows with the pool.
    let rounding = profile.peaks[Part::Kv] - parts[Part::Kv];
    let is_rounded = family == Family::Sglang && profile.later + rounding != Bytes::ZERO;
    let leeway = if is_rounded { profile.later.max(Bytes(free.0 / 100)) } else { Bytes::ZERO };
    // What an engine measured for itself is less than what PyTorch reserved for the same batches.
    let missed = match profile.measured_transients.filter(|_| family.profiles()) {
        Some(tensors) => transients - tensors.max(profile.trial_peak()),
        None if profile.has_pool() && family.profiles() => {
            failed_for(&[Part::Graphs, Part::Transients])
        }
        None => Bytes::ZERO,
    };
    let transients = transients.max(profile.measured_transients.unwrap_or_default());
    let activations = profile.measured_transients;
    let trial_pool = profile.before_pool.unwrap_or_default().held[Part::Kv];
    Figures {
        cache: profile.extensible_step.map_or(Cache::Fixed, |step| Cache::Extensible {
            step,
            activations,
            trial_pool,
        }),
        weights: profile.loaded() + failed_for(&[Part::Weights]) + early,
        graphs: Some(graphs).filter(|bytes| *bytes != Bytes::ZERO || has_run),
        transients: Some(transients).filter(|bytes| *bytes != Bytes::ZERO),
        unprofiled: missed,
        later: profile.later + rounding + leeway + late,
        pool: profile.has_pool().then_some(parts[Part::Kv]),
        is_cut_short: failed.is_some(),
        saw_no_load: !family.profiles() && transients < LOAD,
        ..Figures::new(family, ledger.devices[candidate.device].total, free)
    }
}

/// Several settings may give the same pool. The default is the likeliest, and then a round one.
fn inferred(figures: &Figures, pool: Bytes, rounding: Bytes) -> f64 {
    let miss = |fraction: &f64| {
        let kv = figures.alone().kv(*fraction);
        (kv - real(pool)).max(real(pool - rounding) - kv)
    };
    let nearest = |step: usize| {
        settings().skip(step - 1).step_by(step).min_by(|a, b| miss(a).total_cmp(&miss(b)))
    };
    // An engine that profiles only estimates its graphs.
    let graphs = figures.graphs.filter(|_| figures.family.profiles()).unwrap_or_default();
    let (exact, rough) = (real(Bytes::MIB) * 4.0, real(figures.cache.step()) + real(graphs) / 4.0);
    let likely = [Some(figures.usual_fraction()), nearest(10)];
    let within = |limit: f64| likely.into_iter().flatten().find(|fraction| miss(fraction) <= limit);
    within(exact).or_else(|| within(rough)).or(nearest(1)).unwrap_or(1.0)
}
