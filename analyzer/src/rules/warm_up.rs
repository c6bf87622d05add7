//! What a test adds to something wider that is still open is judged by net growth.

use std::collections::BTreeMap;

use gputrace_format::Phase;

use super::{Case, GROWING, Item, Reason, accused};
use crate::ledger::{Leftover, SpanId, SpanKind};
use crate::units::Bytes;

/// `Some` if something wider than the test holds it, with that span if it is known.
pub(super) fn host(case: &Case, leftover: &Leftover) -> Option<Option<SpanId>> {
    if !matches!(case.span.kind, SpanKind::Test | SpanKind::Section { .. }) {
        return None;
    }
    let went_with_fixture =
        !case.runner.is_gated && leftover.release().is_some_and(|release| release.with_fixture);
    let elsewhere = || match &case.maker(leftover).started_by {
        None => Some(None),
        Some(starter) => {
            let is_wider = match case.ledger.scopes[starter.span].kind {
                SpanKind::Import | SpanKind::Fixture { .. } => {
                    case.ledger.scopes[starter.span].ended.is_none_or(|ended| ended >= case.ended)
                }
                // Without the plugin, a process from a setup phase may be a wide fixture's.
                _ => {
                    let outlasts =
                        starter.span != case.id || case.went_before_session_end(leftover);
                    !case.runner.knows_scopes && starter.phase == Phase::Setup && outlasts
                }
            };
            is_wider.then_some(Some(starter.span))
        }
    };
    match leftover.kept_by {
        Some(fixture) => Some(Some(fixture)),
        None if case.is_own(leftover) => went_with_fixture.then_some(None),
        None => elsewhere().or(went_with_fixture.then_some(None)),
    }
}

pub(super) fn apply<'a>(case: &Case<'a>, items: &mut [Item<'a>]) {
    let mut by_card = BTreeMap::<_, Vec<&mut Item>>::new();
    for item in accused(items).filter(|item| host(case, item.leftover).is_some()) {
        if let Some(device) = item.leftover.info.device {
            by_card.entry((item.leftover.info.process, device)).or_default().push(item);
        }
    }
    for (card, items) in by_card {
        let added: Bytes = items.iter().map(|item| item.leftover.info.bytes).sum();
        let net = added - case.span.given_back.get(&card).copied().unwrap_or_default();
        let mut growing = BTreeMap::new();
        for item in items.iter().rev() {
            let place = case.place_of(item.leftover);
            growing.entry(place).or_insert_with(|| is_growing(case, item.leftover));
        }
        for item in items {
            item.reason = Some(match () {
                () if net > case.settings.warm_up => Reason::Overgrown,
                () if net > Bytes::ZERO && growing[&case.place_of(item.leftover)] => {
                    Reason::Growing
                }
                () => Reason::WarmUp,
            });
        }
    }
}

/// Whether test after test has added to something wider at the leftover's place.
fn is_growing(case: &Case, leftover: &Leftover) -> bool {
    let place = case.place_of(leftover);
    let is_added =
        |test: &Case, old: &Leftover| test.place_of(old) == place && host(test, old).is_some();
    let added_by = |test: &Case| -> Bytes {
        let live = test.span.leftovers.iter().filter(|old| old.outlived(case.ended));
        live.filter(|old| is_added(test, old)).map(|old| old.info.bytes).sum()
    };
    let (min_leak, mut total) = (case.settings.min_leak, Bytes::ZERO);
    leftover.standing.bytes >= min_leak
        && case.is_habit(leftover, GROWING, is_added)
        && case.other(case.id).into_iter().chain(case.earlier_at(leftover)).any(|test| {
            total += added_by(&test);
            total >= min_leak
        })
}
