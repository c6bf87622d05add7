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
            let is_wider = match case.ledger.spans[starter.span].kind {
                SpanKind::Import | SpanKind::Fixture { .. } => {
                    case.ledger.spans[starter.span].ended.is_none_or(|ended| ended >= case.ended)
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

pub(super) fn apply(case: &Case, items: &mut [Item]) {
    let mut by_place = BTreeMap::<_, Vec<&mut Item>>::new();
    for item in accused(items).filter(|item| host(case, item.leftover).is_some()) {
        if let Some(device) = item.leftover.facts.device {
            by_place.entry((item.leftover.facts.process, device)).or_default().push(item);
        }
    }
    for (place, items) in by_place {
        let added: Bytes = items.iter().map(|item| item.leftover.facts.bytes).sum();
        let net = added - case.span.given_back.get(&place).copied().unwrap_or_default();
        for item in items {
            item.reason = Some(match () {
                () if net > case.settings.warm_up => Reason::Overgrown,
                () if net > Bytes::ZERO && item.leftover.streak >= GROWING => Reason::Growing,
                () => Reason::WarmUp,
            });
        }
    }
}
