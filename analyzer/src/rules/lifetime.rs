//! Memory whose scope is wider than the span that it came from, or is not known to be that span.

use gputrace_format::Phase;
use wildmatch::WildMatch;

use super::{Case, Item, Reason, accused};
use crate::ledger::{Leftover, SpanKind};

pub(super) fn apply(case: &Case, items: &mut [Item]) {
    for item in accused(items) {
        let leftover = item.leftover;
        let is_allocation = leftover.facts.in_use_on().or(leftover.facts.allocated_on()).is_some();
        let from_setup =
            leftover.facts.owner.as_ref().is_some_and(|owner| owner.phase == Phase::Setup);
        let is_test = case.span.kind == SpanKind::Test;
        let may_be_fixtures = is_test && from_setup && !case.runner.knows_scopes;
        let goes_with_process =
            (case.span.is_isolated || !case.span.finished) && case.is_own(leftover);
        if goes_with_process || (may_be_fixtures && case.went_before_session_end(leftover)) {
            item.reason = None;
        } else if lasts_until_exit(case) {
            item.reason = is_allocation.then_some(Reason::UntilExit);
        } else if is_shared(case, leftover) {
            let went_soon = leftover
                .release()
                .is_some_and(|release| release.held.since(case.ended) < case.settings.wait);
            item.reason = (is_allocation && !(went_soon && case.went_before_session_end(leftover)))
                .then_some(Reason::Shared);
        } else if is_allocation && may_be_traceback(case, leftover) {
            item.reason = Some(Reason::Traceback);
        }
    }
}

fn lasts_until_exit(case: &Case) -> bool {
    match &case.span.kind {
        SpanKind::Import => true,
        SpanKind::Fixture { scope } => scope == "session" && !case.span.was_replaced,
        _ => false,
    }
}

fn is_shared(case: &Case, leftover: &Leftover) -> bool {
    let maker = case.maker(leftover);
    let names = [maker.name.clone(), maker.arguments.join(" ")];
    let is_declared =
        |pattern: &String| names.iter().any(|name| WildMatch::new(pattern).matches(name));
    leftover.facts.owner.as_ref().is_some_and(|owner| owner.is_ambiguous)
        || (!case.is_own(leftover) && case.settings.shared.iter().any(is_declared))
}

/// The gate has looked for itself. Otherwise a traceback goes at some collection of garbage, or if
/// pytest keeps it as the last one, with the runner.
fn may_be_traceback(case: &Case, leftover: &Leftover) -> bool {
    let is_last = case.runner.last_called == Some(case.id)
        && leftover.release().is_some_and(|release| !release.with_process);
    let went = case.went_before_session_end(leftover) || is_last;
    case.span.failed
        && !case.runner.is_gated
        && case.is_own(leftover)
        && (leftover.is_in_traceback || went)
}
