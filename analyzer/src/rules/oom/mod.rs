//! Each allocation that failed for good and each engine that refused to start: who held the card at
//! that instant, and the one cause. `docs/out-of-memory.md` states the rules for users.

mod cause;
mod roles;
mod tally;
mod victims;

use gputrace_format::Time;

use super::{Finding, Policies, Reason};
use crate::engines::{self, Budget, Instance, Refusal};
use crate::ledger::shortage::{Call, Failure, Scene};
use crate::ledger::{Ledger, SpanId};
use crate::units::{Bytes, count};
pub use cause::Cause;
use roles::Roles;
pub use tally::{Party, Share, Tally, Who, parties};
pub use victims::{Victim, gather};

#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub call: Call,
    pub request: Request,
    /// Zero if its size is unknown.
    pub wanted: Bytes,
    pub tally: Tally,
    pub cause: Cause,
    pub culprit_bytes: Bytes,
    pub would_have_fitted: Option<bool>,
    pub budget: Option<Budget>,
    pub is_under_cause: bool,
}

#[derive(Clone, Debug)]
pub enum Request {
    Allocation { function: String, count: u64 },
    Start(Box<Refusal>),
}

/// In the order of their times. With `test`, only that test's.
pub fn find(ledger: &Ledger, policies: &Policies, test: Option<SpanId>) -> Vec<Finding> {
    let is_wanted = |call: &Call| test.is_none() || call.test == test;
    let mut failures: Vec<_> =
        ledger.shortages.failures.iter().filter(|failure| is_wanted(&failure.call)).collect();
    failures.sort_by_key(|failure| failure.call.at);
    let since = test.map_or(Time(0), |test| ledger.spans[test].began);
    let rules = &policies.default.engine_rules;
    let mut refusals = engines::refusals(ledger, rules, since);
    refusals.retain(|refusal| is_wanted(&refusal.reading.call));
    if failures.is_empty() && refusals.is_empty() {
        return Vec::new();
    }
    let engines = engines::find(ledger, rules, since);
    let mut roles = Roles::new(ledger, policies);
    let mut findings = Vec::new();
    for Failure { call, function, wanted, count, scene } in failures {
        let request = Request::Allocation { function: function.clone(), count: *count };
        findings.push(diagnose(&mut roles, &engines, (call, scene), request, *wanted));
    }
    for refusal in refusals {
        let reading = refusal.reading.clone();
        let wanted = refusal.lack.map_or(Bytes::ZERO, |lack| reading.free + lack);
        let (scene, request) = (reading.scene.unwrap_or_default(), Request::Start(refusal.into()));
        findings.push(diagnose(&mut roles, &engines, (&reading.call, &scene), request, wanted));
    }
    findings.sort_by_key(|finding| finding.oom.as_ref().map(|oom| oom.call.at));
    findings.extend(omitted(ledger).filter(|_| test.is_none()));
    findings
}

fn diagnose(
    roles: &mut Roles,
    engines: &[Instance],
    (call, scene): (&Call, &Scene),
    request: Request,
    wanted: Bytes,
) -> Finding {
    let ledger = roles.ledger;
    let finding = Finding {
        bytes: wanted,
        span: call.test,
        fixture: call.owner.as_ref().and_then(|owner| {
            roles::fixture_of(ledger, Some(owner.span)).or(owner.fixture.clone())
        }),
        process: Some(call.process),
        device: call.device,
        stack: call.stack,
        ..Finding::new(Reason::Oom(Cause::TooMuch))
    };
    let Some(device) = call.device else {
        let process = &ledger.processes[call.process];
        let sentence = format!("{process} was refused {wanted} that was not for any one card.");
        let fix = "if that is pinned host memory, pin less, or give the machine more";
        return Finding { words: Some((sentence, fix.to_owned())), ..finding };
    };
    let engine = engines.iter().find(|one| (one.process, one.device) == (call.process, device));
    let mut diagnosis = Diagnosis {
        tally: Tally::of(roles, call, device, scene, &request),
        call: call.clone(),
        request,
        wanted,
        cause: Cause::TooMuch,
        culprit_bytes: Bytes::ZERO,
        would_have_fitted: None,
        budget: engine.map(|engine| engine.budget.clone()),
        is_under_cause: false,
    };
    cause::decide(&mut diagnosis, engine);
    let parallel =
        diagnosis.tally.shares.iter().filter(|share| share.role == Some(Cause::Parallel));
    let mut overlapped = Vec::new();
    for span in parallel.filter_map(|share| Some(ledger.outermost(share.span?))) {
        if !overlapped.contains(&span) {
            overlapped.push(span);
        }
    }
    let reason = Reason::Oom(diagnosis.cause);
    Finding { reason, overlapped, oom: Some(Box::new(diagnosis)), ..finding }
}

fn omitted(ledger: &Ledger) -> Option<Finding> {
    let omitted = ledger.shortages.failures.omitted;
    let sentence =
        format!("{} failed after those that are listed.", count(omitted, "more allocation"));
    let words = Some((sentence, String::new()));
    (omitted > 0).then(|| Finding { words, ..Finding::new(Reason::Oom(Cause::Unexamined)) })
}
