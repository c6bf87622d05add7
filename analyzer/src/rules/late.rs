//! Another process gets a while to let go. Only a sighting after that while makes it a leak.

use super::{Case, Evidence, Finding, Item, Reason, accused, warm_up};
use crate::ledger::{Fate, Leftover};

pub(super) fn apply<'a>(case: &Case<'a>, items: &mut [Item<'a>]) {
    for item in accused(items).filter(|item| !case.is_own(item.leftover)) {
        let leftover = item.leftover;
        let held = leftover.last_held(&case.ledger.processes);
        let outlived_wait =
            case.settings.wait.is_zero() || held.since(case.ended) >= case.settings.wait;
        // Nobody looks into another machine or pid namespace, so silence from there proves nothing.
        let is_watched = leftover
            .holders
            .iter()
            .any(|holder| case.ledger.processes[*holder].start.domain == case.runner.identity.0);
        let outlived_session = case.span.session_ended.is_some_and(|end| leftover.outlived(end));
        if outlived_wait
            || went_with_host(case, leftover)
            || (outlived_session && (is_watched || leftover.release().is_some()))
        {
            continue;
        }
        match leftover.release() {
            Some(_) => {
                item.reason = (item.reason != Some(Reason::ContextPile)).then_some(Reason::Late)
            }
            None if matches!(leftover.fate, Fate::Unknown(_)) => item.reason = None,
            None => item.is_undecided = true,
        }
    }
}

/// A server that its fixture stopped, after further tests, did not let go by itself.
fn went_with_host(case: &Case, leftover: &Leftover) -> bool {
    let host = warm_up::host(case, leftover)
        .flatten()
        .filter(|host| *host != case.id)
        .map(|host| &case.ledger.scopes[host]);
    let Some((host, release)) = host.zip(leftover.release()).filter(|_| !case.runner.is_gated)
    else {
        return false;
    };
    release.with_fixture
        || (case.runner.knows_scopes
            && host.ended.is_some_and(|ended| case.ended < ended && ended <= release.at))
}

/// Processes that were dead by the span's end, while the card still listed their memory.
pub(super) fn slow_returns(case: &Case) -> Vec<Finding> {
    let returns = case.analysis.views.samples.returns.iter();
    let slow = returns.filter(|((process, _), awaited)| {
        awaited.during == Some(case.id)
            && case.ledger.processes[*process].identity() != case.runner.identity
            && awaited.listed.is_some_and(|listed| listed >= case.ended)
    });
    let findings = slow.map(|(&(process, device), awaited)| {
        let delay = awaited.back.map(|back| back.since(case.ended));
        Finding {
            bytes: awaited.bytes,
            span: Some(case.id),
            process: Some(process),
            device: Some(device),
            ..Finding::new(Reason::SlowReturn, Evidence::SlowReturn { delay })
        }
    });
    findings.collect()
}
