//! The one cause of a failure.

use super::{Diagnosis, Request, parties};
use crate::engines::{Family, Ground, Instance};
use crate::units::Bytes;

/// PyTorch and the driver round a request up by this much at most.
const ROUNDING: Bytes = Bytes(32 << 20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Leak,
    Late,
    Parallel,
    /// The victim's own memory, in a place that keeps rising.
    Growth,
    /// The victim's own memory, in reference cycles that Python had yet to collect.
    Garbage,
    /// The victim's own memory, in the frames of an earlier exception.
    Traceback,
    /// A process of the job that has outlived its parent.
    Orphan,
    /// A process of the job that belongs on another card, or the victim does.
    WrongCard,
    /// Any other process of the job.
    Sibling,
    Tenant,
    /// Memory that the trace does not account for.
    Untraced,
    /// A library's pool whose inside is not visible.
    Arena,
    IdleCache,
    Fragmentation,
    Fixture,
    /// An engine's share of the card is set too high or too low.
    Setting,
    /// Another process freed memory while an engine measured itself.
    FreedMeanwhile,
    /// The card had the room, so something else set a limit.
    Limit,
    TooMuch,
    /// There were too many failures to keep the figures of each.
    Unexamined,
}

/// Other tests' doing, then all else that the victim could well do without, then what it came with.
const OTHER_TESTS: &[Cause] = &[Cause::Leak, Cause::Late, Cause::Parallel];
const RANKS: [&[Cause]; 4] = [
    OTHER_TESTS,
    &[
        Cause::Growth,
        Cause::Garbage,
        Cause::Traceback,
        Cause::Orphan,
        Cause::WrongCard,
        Cause::Sibling,
        Cause::Tenant,
        Cause::Untraced,
        Cause::Arena,
        Cause::IdleCache,
    ],
    &[Cause::Fragmentation],
    &[Cause::Fixture],
];

impl Cause {
    /// Its name in the JSON report.
    pub fn name(self) -> &'static str {
        match self {
            Self::Leak => "leak",
            Self::Late => "late",
            Self::Parallel => "parallel",
            Self::Growth => "growth",
            Self::Garbage => "garbage",
            Self::Traceback => "traceback",
            Self::Orphan => "orphan",
            Self::WrongCard => "wrong-card",
            Self::Sibling => "sibling",
            Self::Tenant => "tenant",
            Self::Untraced => "untraced",
            Self::Arena => "arena",
            Self::IdleCache => "idle-cache",
            Self::Fragmentation => "fragmentation",
            Self::Fixture => "fixture",
            Self::Setting => "setting",
            Self::FreedMeanwhile => "freed-meanwhile",
            Self::Limit => "limit",
            Self::TooMuch => "too-much",
            Self::Unexamined => "unexamined",
        }
    }
}

/// Sets the cause and its culprits.
pub(super) fn decide(diagnosis: &mut Diagnosis, engine: Option<&Instance>) {
    let lack = lack(diagnosis, engine);
    let cause = choose(diagnosis, lack, engine);
    let Diagnosis { tally, wanted, .. } = diagnosis;
    let mut sum = if cause == Cause::Untraced { tally.unseen } else { Bytes::ZERO };
    // One mistake puts each rank's memory on the wrong card, so all of them are named.
    let is_wanted = |sum: Bytes| sum < lack || cause == Cause::WrongCard;
    for (party, bytes) in parties(tally.shares.iter().filter(|share| share.role == Some(cause))) {
        if is_wanted(sum) {
            sum += bytes;
            let shares = tally.shares.iter_mut().filter(|share| share.role == Some(cause));
            shares.for_each(|share| share.is_culprit |= share.party() == party);
        }
    }
    if is_wanted(sum) {
        for context in tally.contexts.iter_mut().filter(|it| it.role == Some(cause)) {
            (context.is_culprit, sum) = (true, sum + context.bytes);
        }
    }
    let is_known = *wanted != Bytes::ZERO && sum != Bytes::ZERO;
    (diagnosis.cause, diagnosis.culprit_bytes) = (cause, sum);
    diagnosis.would_have_fitted = is_known.then_some(sum >= lack);
}

/// How much less others would have had to hold.
fn lack(diagnosis: &Diagnosis, engine: Option<&Instance>) -> Bytes {
    let lack = (diagnosis.wanted - diagnosis.tally.free).max(Bytes(1));
    // These two put a fixed share of whatever is free into their pools.
    let sized = engine.filter(|engine| {
        engine.budget.engine != Family::Vllm
            && engine.profile.has_pool()
            && !engine.budget.current.fits
    });
    let rest = sized.map_or(1.0, |engine| 1.0 - engine.budget.current.fraction);
    Bytes((lack.0 as f64 / rest) as u64)
}

fn choose(diagnosis: &Diagnosis, lack: Bytes, engine: Option<&Instance>) -> Cause {
    let Diagnosis { tally, wanted, request, .. } = diagnosis;
    if matches!(request, Request::Start(refusal) if matches!(refusal.ground, Ground::Rise(_))) {
        return Cause::FreedMeanwhile;
    }
    let is_start = matches!(request, Request::Start(_));
    if !is_start && *wanted != Bytes::ZERO && tally.free >= *wanted + ROUNDING {
        return if tally.is_measured { Cause::Limit } else { Cause::Untraced };
    }
    // Whoever fills the card lacks only a little at the end, and any crumb would cover that.
    // A cache that works well still has a few percent unused.
    let own = [None, Some(Cause::Growth), Some(Cause::Garbage), Some(Cause::Traceback)];
    let own: Bytes = own.into_iter().map(|role| tally.held_as(role)).sum();
    let crumb = |cause| own.0 / if cause == Cause::Fragmentation { 20 } else { 100 };
    let held = |cause: &Cause| Some(tally.held_as(Some(*cause))).filter(|it| it.0 > crumb(*cause));
    let largest = |causes: &[Cause], least: Bytes| {
        causes
            .iter()
            .filter(|cause| held(cause) >= Some(least))
            .max_by_key(|cause| held(cause))
            .copied()
    };
    let budget = engine.map(|engine| &engine.budget);
    let is_misset = budget.is_some_and(|budget| {
        budget.recommended_fraction.is_some() && (is_start || !budget.current.fits)
    });
    let otherwise = if is_misset { Cause::Setting } else { Cause::TooMuch };
    if is_start && *wanted == Bytes::ZERO {
        return otherwise;
    }
    // An engine that has made its pool has made allowance for whoever was there before it.
    let is_sized = is_misset && engine.is_some_and(|engine| engine.profile.has_pool());
    let ranks = if is_sized { &RANKS[..1] } else { &RANKS[..] };
    let all = ranks.concat();
    let together = || {
        let is_enough = all.iter().filter_map(held).sum::<Bytes>() >= lack;
        largest(&all, Bytes::ZERO).filter(|_| is_enough)
    };
    ranks.iter().find_map(|rank| largest(rank, lack)).or_else(together).unwrap_or(otherwise)
}
