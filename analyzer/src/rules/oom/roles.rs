//! What each holder is to a victim. The other rules have judged what tests left, and this agrees.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Cause, Request, Share, Who, job};
use crate::analysis::Analysis;
use crate::ledger::{Call, DeviceId, Ledger, Library, NameId, PYTORCH, ProcessId};
use crate::ledger::{SpanId, SpanKind, StackRef};
use crate::rules::growth::Growth;
use crate::rules::{Finding, Reason, judge};
use crate::views::shortages::{Holding, Scene, Use};

/// What tells one of a span's findings from the rest.
pub type Link = (Reason, Option<SpanId>, Option<ProcessId>, Option<DeviceId>, StackRef);

pub(super) fn link_of(finding: &Finding) -> Link {
    (finding.reason, finding.span, finding.process, finding.device, finding.stack)
}

/// The span, if it is a wide fixture's, or else the test's `own` fixture.
pub(super) fn fixture_of(
    ledger: &Ledger,
    span: Option<SpanId>,
    own: Option<NameId>,
) -> Option<Arc<str>> {
    let span = &ledger.scopes[ledger.scopes.outermost(span?)];
    let wide = matches!(span.kind, SpanKind::Fixture { .. }).then(|| span.name.as_str().into());
    wide.or(own.map(|name| ledger.scopes.fixture_name(name)))
}

pub(super) struct Roles<'a> {
    pub ledger: &'a Ledger,
    pub analysis: &'a Analysis,
    judged: BTreeMap<SpanId, Vec<Finding>>,
    pub growth: BTreeMap<ProcessId, Vec<Growth>>,
}

fn role_of(reason: Reason) -> Option<Cause> {
    match reason {
        _ if reason.fails() => Some(Cause::Leak),
        Reason::Small
        | Reason::Replaced
        | Reason::Allowed
        | Reason::Baselined
        | Reason::Undecided => Some(Cause::Leak),
        Reason::Late | Reason::SlowReturn | Reason::Traceback => Some(Cause::Late),
        Reason::WarmUp | Reason::UntilExit => Some(Cause::Fixture),
        Reason::Shared => Some(Cause::Sibling),
        _ => None,
    }
}

impl<'a> Roles<'a> {
    pub fn new(analysis: &'a Analysis) -> Self {
        Self {
            ledger: &analysis.ledger,
            analysis,
            judged: BTreeMap::new(),
            growth: BTreeMap::new(),
        }
    }

    /// The finding that covers what a span left.
    fn verdict(
        &mut self,
        holding: &Holding,
        device: Option<DeviceId>,
    ) -> Option<(Cause, &Finding)> {
        let (ledger, span) = (self.ledger, holding.span?);
        let findings = self.judged.entry(span).or_insert_with(|| judge(self.analysis, span));
        let site = |stack: StackRef| ledger.stacks[stack].site;
        let matching = findings.iter().filter(|finding| {
            (finding.process, finding.device) == (Some(holding.maker), device)
                && holding.stack.is_none_or(|stack| site(stack) == site(finding.stack))
        });
        let with_roles = matching.filter_map(|finding| Some((role_of(finding.reason)?, finding)));
        with_roles.max_by_key(|(_, finding)| finding.bytes)
    }

    pub fn share(
        &mut self,
        (call, scene): (&Call, &Scene),
        request: &Request,
        holding: &Holding,
    ) -> Share {
        let ledger = self.ledger;
        let pool = match holding.usage {
            Use::TorchCache | Use::Segments => Some(PYTORCH),
            Use::DriverCache => Some("the driver"),
            Use::Live | Use::Returning => {
                holding.stack.and_then(|stack| ledger.stacks.opaque_pool_at(stack))
            }
        };
        let is_cache = matches!(holding.usage, Use::TorchCache | Use::DriverCache);
        let is_victims = |span| call.test == Some(ledger.scopes.outermost(span));
        let is_judged = holding.usage == Use::Returning
            || (holding.is_left && !holding.span.is_some_and(is_victims));
        let verdict = is_judged.then(|| self.verdict(holding, call.device)).flatten();
        let verdict =
            verdict.filter(|(role, _)| !is_cache || matches!(role, Cause::Leak | Cause::Late));
        let (link, host) = (
            verdict.map(|(_, found)| link_of(found)),
            verdict.map(|(_, found)| found.leftovers().and_then(|left| left.fixture.clone())),
        );
        let verdict = verdict.map(|(role, _)| role);
        let is_same_process = holding.process == call.process;
        let is_torch =
            matches!(request, Request::Allocation { function, .. } if function == PYTORCH);
        let asking = match ledger.stacks[call.stack].library {
            Some(Library::PyTorch) => Some(PYTORCH),
            _ => ledger.stacks.opaque_pool_at(call.stack),
        };
        let is_jobs = !is_same_process && holding.span.is_none() && !holding.is_left;
        let in_job = is_jobs.then(|| job::role(ledger, call, scene, holding.process));
        let role = match verdict {
            Some(Cause::Leak | Cause::Late) => verdict,
            _ if holding.usage == Use::Returning => Some(Cause::Late),
            // PyTorch has given back every whole segment that it could by the time that it fails.
            _ if is_same_process && is_torch && holding.usage == Use::TorchCache => {
                Some(Cause::Fragmentation)
            }
            _ if matches!(in_job, Some(Cause::Orphan | Cause::WrongCard)) => in_job,
            _ if is_cache => Some(Cause::IdleCache),
            _ if is_same_process && pool.is_some() && pool == asking => None,
            _ if pool.is_some_and(|pool| PREALLOCATING.contains(&pool)) => Some(Cause::Arena),
            _ if pool.is_some() && holding.is_left => Some(Cause::Arena),
            // An engine's own weights are no one else's doing, whichever fixture started it.
            _ if is_same_process
                && ledger.scopes.runner_of(ledger.processes[call.process].identity()).is_none() =>
            {
                None
            }
            _ => verdict.or(in_job).or_else(|| self.by_owner(call, holding)),
        };
        let role = role.or(holding.is_from_failed_call.then_some(Cause::Traceback));
        let span = holding.span.filter(|_| !is_cache || link.is_some());
        Share {
            who: Who::Traced(holding.process),
            span,
            fixture: fixture_of(ledger, span, holding.fixture).or(host.flatten()),
            stack: holding.stack,
            bytes: holding.bytes,
            role,
            pool: pool.map(Into::into),
            is_culprit: false,
            link,
        }
    }

    /// For memory that no finding covers.
    fn by_owner(&self, call: &Call, holding: &Holding) -> Option<Cause> {
        let ledger = self.ledger;
        let Some(id) = holding.span.map(|span| ledger.scopes.outermost(span)) else {
            return holding.is_left.then_some(Cause::Leak);
        };
        let asker =
            call.owner.as_ref().map(|owner| (ledger.scopes.outermost(owner.span), &owner.fixture));
        let is_workspace = holding.stack.is_some_and(|stack| {
            let stack = &ledger.stacks[stack];
            stack.state_for.is_some()
                || matches!(stack.library, Some(Library::Workspace(_) | Library::Communicator(_)))
        });
        match &ledger.scopes[id] {
            _ if is_workspace || asker == Some((id, &holding.fixture)) => None,
            _ if call.test == Some(id) => holding.fixture.is_some().then_some(Cause::Fixture),
            span if span.kind != SpanKind::Test => Some(Cause::Fixture),
            _ if !holding.is_left => Some(Cause::Parallel),
            // Without the plugin, what a setup phase took may be a wider fixture's.
            _ if holding.is_from_setup => Some(Cause::Fixture),
            span if span.ended.is_none() => Some(Cause::Leak),
            _ => Some(Cause::Late),
        }
    }
}

/// These take most of the card at their first use, whatever they need.
const PREALLOCATING: [&str; 2] = ["XLA", "TensorFlow"];
