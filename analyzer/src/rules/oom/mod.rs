//! Each allocation that failed for good and each engine that refused to start: who held the card at
//! that instant, and the one cause. `docs/reference/out-of-memory.md` states the rules for users.

mod cache;
mod cause;
mod contexts;
mod death;
mod job;
mod kept;
mod roles;
mod tally;
mod victims;

use std::sync::Arc;

use gputrace_format::Time;

use super::{Evidence, Finding, Reason};
use crate::analysis::Analysis;
use crate::engines::{self, Budget, Instance, Refusal};
use crate::ledger::{Call, Composition, DeviceId, SpanId};
use crate::units::Bytes;
use crate::views::holders::Hold;
use crate::views::shortages::{Failure, Scene};
pub use cache::Cache;
pub use cause::Cause;
pub use contexts::Context;
pub use death::Death;
pub use job::{card_of_rank, rank_of};
use roles::Roles;
pub use tally::{Party, Share, Tally, Who, parties};
pub use victims::Victim;

#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub call: Call,
    /// The fixture that made the call.
    pub fixture: Option<Arc<str>>,
    /// The parallel tests that held memory meanwhile.
    pub overlapped: Vec<SpanId>,
    pub request: Request,
    /// Zero if its size is unknown.
    pub wanted: Bytes,
    pub tally: Tally,
    pub cause: Cause,
    pub culprit_bytes: Bytes,
    pub would_have_fitted: Option<bool>,
    pub budget: Option<Budget>,
    pub is_under_cause: bool,
    pub death: Option<Death>,
    /// The machine's other cards that had room, each with what was in use there.
    pub empty_cards: Vec<(DeviceId, Bytes)>,
    /// The victim's tensors on the card.
    pub composition: Composition,
    /// The victim's cache, if the cause is fragmentation.
    pub cache: Option<Cache>,
    /// What kept the victim's memory on the card, if it searched its heap.
    pub holds: Vec<Hold>,
}

#[derive(Clone, Debug)]
pub enum Request {
    Allocation { function: String, count: u64 },
    Start(Box<Refusal>),
}

pub(super) fn add(analysis: &Analysis, findings: &mut Vec<Finding>) {
    let mut failures = find(analysis, None);
    victims::gather(&analysis.ledger, findings, &mut failures);
    findings.extend(cache::fragmented(analysis, &failures));
    findings.extend(failures);
}

/// In the order of their times. With `test`, only that test's.
pub fn find(analysis: &Analysis, test: Option<SpanId>) -> Vec<Finding> {
    let Analysis { ledger, views, .. } = analysis;
    let is_wanted = |call: &Call| test.is_none() || call.test == test;
    let mut failures: Vec<_> =
        views.shortages.failures.iter().filter(|failure| is_wanted(&failure.call)).collect();
    failures.sort_by_key(|failure| failure.call.at);
    let since = test.map_or(Time(0), |test| ledger.scopes[test].began);
    let engines = engines::find(ledger, views, &analysis.policies.default.engine_rules, since);
    let refusals = engines.iter().flat_map(|engine| &engine.refusals);
    let refusals = refusals.filter(|refusal| is_wanted(&refusal.reading.call)).cloned();
    let mut roles = Roles::new(analysis);
    let mut findings = Vec::new();
    for failure in failures {
        findings.extend(of_failure(&mut roles, &engines, failure));
    }
    for refusal in refusals {
        let reading = refusal.reading.clone();
        let death = death::by_refusal(analysis, &reading.call, refusal.family);
        let wanted = refusal.lack.map_or(Bytes::ZERO, |lack| reading.free + lack);
        let (scene, request) = (reading.scene.unwrap_or_default(), Request::Start(refusal.into()));
        let found = diagnose(&mut roles, &engines, (&reading.call, &scene), request, wanted);
        findings.push(with_death(found, death));
    }
    findings.sort_by_key(|finding| finding.oom().map(|oom| oom.call.at));
    if let (omitted @ 1.., None) = (views.shortages.failures.omitted, test) {
        findings.push(Finding::new(Reason::Oom(Cause::Unexamined), Evidence::MoreOoms(omitted)));
    }
    findings
}

/// One finding for all of a site's failures, or two if the process's last had another cause.
fn of_failure(roles: &mut Roles, engines: &[Instance], first: &Failure) -> Vec<Finding> {
    let (analysis, process) = (roles.analysis, first.call.process);
    let mut diagnose = |Failure { call, function, wanted, scene, .. }: &Failure, count| {
        let request = Request::Allocation { function: function.clone(), count };
        diagnose(roles, engines, (call, scene), request, *wanted)
    };
    let all = diagnose(first, first.count);
    let last = analysis.views.shortages.failures.lasts.of(process);
    let Some(last) = last.filter(|last| last.call.call_site() == first.call.call_site()) else {
        return vec![all];
    };
    let engine = engines::maker_of(engines, &last.call).map(|engine| engine.budget.engine);
    let death = death::by_last_failure(analysis, process, engine);
    match last.repeat.as_ref().map(|repeat| diagnose(repeat, 1)) {
        Some(repeat) if repeat.reason != all.reason => {
            vec![diagnose(first, first.count - 1), with_death(repeat, death)]
        }
        _ => vec![with_death(all, death)],
    }
}

fn with_death(mut finding: Finding, died: Option<Death>) -> Finding {
    match &mut finding.evidence {
        Evidence::Oom(oom) => oom.death = died,
        Evidence::HostOom { death, .. } => *death = died,
        _ => {}
    }
    finding
}

fn diagnose(
    roles: &mut Roles,
    engines: &[Instance],
    (call, scene): (&Call, &Scene),
    request: Request,
    wanted: Bytes,
) -> Finding {
    let ledger = roles.ledger;
    let fixture =
        call.owner.and_then(|owner| roles::fixture_of(ledger, Some(owner.span), owner.fixture));
    let finding = |cause, evidence| Finding {
        bytes: wanted,
        span: call.test,
        process: Some(call.process),
        device: call.device,
        stack: call.stack,
        ..Finding::new(Reason::Oom(cause), evidence)
    };
    let Some(device) = call.device else {
        return finding(Cause::TooMuch, Evidence::HostOom { fixture, death: None });
    };
    let engine = engines::maker_of(engines, call);
    let mut tally = Tally::of(roles, call, device, scene, &request);
    let holds = kept::mark(roles, call, &mut tally);
    let mut diagnosis = Diagnosis {
        tally,
        holds,
        call: *call,
        fixture,
        overlapped: Vec::new(),
        request,
        wanted,
        cause: Cause::TooMuch,
        culprit_bytes: Bytes::ZERO,
        would_have_fitted: None,
        budget: engine.map(|engine| engine.budget.clone()),
        is_under_cause: false,
        death: None,
        empty_cards: job::empty_cards(roles.analysis, call, scene),
        composition: scene.composition,
        cache: None,
    };
    cause::decide(&mut diagnosis, engine);
    let layout = scene.layout.as_ref().filter(|_| diagnosis.cause == Cause::Fragmentation);
    diagnosis.cache = layout.map(|layout| Cache::at_failure(roles.analysis, &diagnosis, layout));
    let parallel =
        diagnosis.tally.shares.iter().filter(|share| share.role == Some(Cause::Parallel));
    for span in parallel.filter_map(|share| Some(ledger.scopes.outermost(share.span?))) {
        if !diagnosis.overlapped.contains(&span) {
            diagnosis.overlapped.push(span);
        }
    }
    finding(diagnosis.cause, Evidence::Oom(diagnosis.into()))
}
