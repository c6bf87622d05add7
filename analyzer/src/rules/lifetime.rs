//! Memory whose scope is wider than the span that it came from, or is not known to be that span.

use gputrace_format::Phase;
use wildmatch::WildMatch;

use super::{Case, Item, Reason, accused, orphans};
use crate::ledger::{Leftover, Process, SpanKind};
use crate::settings::Settings;

pub(super) fn apply<'a>(case: &Case<'a>, items: &mut [Item<'a>]) {
    for item in accused(items) {
        let leftover = item.leftover;
        let is_allocation = leftover.info.in_use_on().or(leftover.info.allocated_on()).is_some();
        let from_setup =
            leftover.info.owner.as_ref().is_some_and(|owner| owner.phase == Phase::Setup);
        let is_test = case.span.kind == SpanKind::Test;
        let may_be_fixtures = is_test && from_setup && !case.runner.knows_scopes;
        let goes_with_process =
            (case.span.is_isolated || !case.span.finished) && case.is_own(leftover);
        if goes_with_process || (may_be_fixtures && case.went_before_session_end(leftover)) {
            item.reason = None;
        } else if lasts_until_exit(case, leftover) {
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

fn lasts_until_exit(case: &Case, leftover: &Leftover) -> bool {
    match &case.span.kind {
        SpanKind::Import => true,
        SpanKind::Fixture { scope } => {
            scope == "session" && !case.span.was_replaced && !orphans::is_orphaned(case, leftover)
        }
        _ => false,
    }
}

fn is_shared(case: &Case, leftover: &Leftover) -> bool {
    leftover.info.owner.as_ref().is_some_and(|owner| owner.is_ambiguous)
        || (!case.is_own(leftover) && is_declared_shared(case.settings, case.maker(leftover)))
}

pub fn is_declared_shared(settings: &Settings, process: &Process) -> bool {
    let names = [process.name.clone(), process.arguments.join(" ")];
    let fits = |pattern: &String| names.iter().any(|name| WildMatch::new(pattern).matches(name));
    settings.shared.iter().any(fits)
}

/// The gate has looked for itself. Otherwise a traceback goes at some collection of garbage, or if
/// pytest keeps it as the last one, with the runner.
fn may_be_traceback(case: &Case, leftover: &Leftover) -> bool {
    // The plugin has said which tensors are only in the traceback. Shutting down frees others too.
    let was_searched = case.runner.knows_scopes && leftover.info.torch.allocated;
    let is_last = case.runner.last_called == Some(case.id)
        && !was_searched
        && leftover.release().is_some_and(|release| !release.with_process);
    let went = case.went_before_session_end(leftover) || is_last;
    case.span.raised
        && !case.runner.is_gated
        && case.is_own(leftover)
        && (leftover.is_in_traceback || went)
}
