//! Engines that read the free memory and would not start.
//!
//! Ending before the pool proves nothing by itself. It also takes the engine's message, figures
//! that its formula rejects, or an end at the very check that refuses.

use super::formula::{Outcome, real, settings, whole};
use super::instance::Candidate;
use super::stage::Stage;
use super::{Family, Figures, Part, Source};
use crate::ledger::{Ledger, SpanId, StackRef};
use crate::units::Bytes;
use crate::views::Views;
use crate::views::journals::Return;
use crate::views::shortages::Reading;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub reading: Reading,
    pub family: Family,
    pub fraction: Option<(f64, Source)>,
    pub evidence: Evidence,
    pub ground: Ground,
    /// How much more would have had to be free. `None` if that is unknown, or would not have helped.
    pub lack: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    Message,
    Formula,
    /// Its last act was the reading by which it sizes its pool.
    LastAct,
}

/// Which of the engine's checks failed.
#[derive(Clone, Debug)]
pub enum Ground {
    /// Less was free than its share of the card.
    Share,
    Pool,
    Rise(Rise),
}

/// vLLM aborts if more is free after it has loaded than before.
#[derive(Clone, Debug)]
pub struct Rise {
    /// Where it read the free memory, and what it was told.
    pub first: (StackRef, Bytes),
    pub second: (StackRef, Bytes),
    /// What the run's other processes gave back in between, from the largest down.
    pub returns: Vec<(Return, Bytes)>,
}

/// Gives each message to the candidate that it is most likely from.
pub(super) fn assign_complaints<'a>(
    ledger: &Ledger,
    views: &'a Views,
    candidates: &mut [Candidate<'a>],
) {
    for complaint in &views.shortages.readings.complaints {
        let Ok(family) = complaint.engine.parse::<Family>() else { continue };
        let ranked = complaint.readings.iter().filter_map(|reading| {
            let index = candidates.iter().position(|one| one.has_made(&reading.call))?;
            let Candidate { process, profile, family: known, .. } = &candidates[index];
            let is_runner =
                ledger.scopes.runner_of(ledger.processes[*process].identity()).is_some();
            // A runner may have run another engine before.
            let has_booted = profile.has_pool() && !is_runner;
            let rank = (*known != Some(family), is_runner, reading.free);
            (!has_booted && known.is_none_or(|known| known == family))
                .then_some((rank, index, reading))
        });
        if let Some((_, index, reading)) = ranked.min_by_key(|(rank, ..)| *rank) {
            let candidate = &mut candidates[index];
            candidate.family = Some(family);
            candidate.complaints.push((reading, complaint));
        }
    }
}

/// The tests whose refusals have a message. Their other ranks then add nothing.
pub(super) fn explained_tests(candidates: &[Candidate]) -> Vec<Option<SpanId>> {
    let complaints = candidates.iter().flat_map(|candidate| &candidate.complaints);
    complaints.map(|(reading, _)| reading.call.test).collect()
}

/// The engine's refusals. `figures` are amended so that its budget agrees with them.
pub(super) fn judge(
    ledger: &Ledger,
    views: &Views,
    candidate: &Candidate,
    explained: &[Option<SpanId>],
    figures: &mut Figures,
) -> Vec<Refusal> {
    let told = candidate.complaints.iter().map(|(reading, complaint)| {
        figures.least_kv = complaint.needed.or(figures.least_kv);
        // With the fixed cache, vLLM names its setting only when it refuses before it loads.
        let has_check = figures.family == Family::Vllm && !figures.is_extensible();
        let is_early = has_check && complaint.fraction.is_some();
        weigh(candidate, reading, Some(is_early), figures)
    });
    let mut refusals: Vec<_> = told.flatten().collect();
    let (process, profile) = (&ledger.processes[candidate.process], &candidate.profile);
    let reading = &views.shortages.readings.latest[&candidate.process];
    let has_stopped = process.ended.is_some() && !process.lost && !profile.has_gone_on;
    let is_unexplained = refusals.is_empty()
        && !explained.contains(&reading.call.test)
        && views.shortages.failures.of(candidate.process).next().is_none();
    let lacks_pool = !profile.has_pool() && !profile.is_obscure;
    if has_stopped && is_unexplained && lacks_pool && candidate.has_made(&reading.call) {
        refusals.extend(weigh(candidate, reading, None, figures));
    }
    refusals
}

/// `message` is there if the engine said that it refused, and tells whether that was before loading.
fn weigh(
    candidate: &Candidate,
    reading: &Reading,
    message: Option<bool>,
    figures: &mut Figures,
) -> Option<Refusal> {
    let is_early = message == Some(true) || candidate.profile.before_pool.is_none();
    let mut evidence = if message.is_some() { Evidence::Message } else { Evidence::Formula };
    let (ground, lack) = if is_early {
        let at_reading = Figures { free: reading.free, ..figures.clone() };
        let lack = at_reading.alone().request(setting(figures)) - real(reading.free);
        (lack > 0.0 || message.is_some()).then_some(())?;
        (Ground::Share, (lack > 0.0).then(|| whole(lack)))
    } else if let Some(rise) = rise(candidate).filter(|_| figures.family == Family::Vllm) {
        figures.outcome = Outcome::Disturbed;
        (Ground::Rise(rise), None)
    } else {
        if message.is_none() && figures.alone().boots(setting(figures)) {
            ended_at_check(candidate).then_some(())?;
            evidence = Evidence::LastAct;
        }
        reconcile(figures);
        let is_known = figures.fraction.is_some_and(|(_, source)| source != Source::Refusal);
        (Ground::Pool, figures.alone().lack(setting(figures)).filter(|_| is_known))
    };
    let (reading, family, fraction) = (reading.clone(), figures.family, figures.fraction);
    Some(Refusal { reading, family, fraction, evidence, ground, lack })
}

/// An unseen setting that has no default may have been as high as any.
fn setting(figures: &Figures) -> f64 {
    figures.fraction.map_or(1.0, |(known, _)| known)
}

fn ended_at_check(Candidate { profile, family, .. }: &Candidate) -> bool {
    // vLLM also reads the free memory there before it runs its model, which may crash.
    let is_ready = *family != Some(Family::Vllm) || profile.peaks[Part::Transients] != Bytes::ZERO;
    is_ready && matches!(profile.last.stage, Some(Stage::Sizing | Stage::FinalSizing))
}

/// The engine found its pool too small. Where the figures say otherwise, the unseen ones give way.
fn reconcile(figures: &mut Figures) {
    let Some((fraction, _)) = figures.fraction.filter(|(_, source)| *source != Source::Default)
    else {
        let usual = figures.usual_fraction();
        let highest = settings().take_while(|f| !figures.alone().boots(*f)).last();
        figures.fraction = Some(match highest.filter(|highest| *highest < usual) {
            Some(highest) => (highest, Source::Refusal),
            None => (usual, Source::Default),
        });
        return;
    };
    if figures.alone().boots(fraction) {
        let pool = whole(figures.alone().kv(fraction));
        figures.least_kv = Some(pool + figures.cache.step().max(Bytes(1)));
        figures.assumptions.push(format!("It refused a pool of {pool}, so it needs a larger one."));
    }
}

fn rise(Candidate { profile, .. }: &Candidate) -> Option<Rise> {
    let (first, second) = profile.before_load.zip(profile.before_pool)?;
    let mut returns: Vec<_> = profile.returns.clone().into_iter().collect();
    returns.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    (second.free > first.free && second.stage != Some(Stage::FinalSizing)).then_some(Rise {
        first: (first.stack, first.free),
        second: (second.stack, second.free),
        returns,
    })
}
