//! From the ledger to findings. The gate and the report both come here, so they cannot disagree.
//!
//! Each block that outlived its span starts as a leak. The rules, in order, may each give it another
//! reason. `docs/findings.md` states them for users.

mod allowed;
mod blind;
mod finding;
mod late;
mod libraries;
mod lifetime;
pub mod oom;
mod orphans;
mod pool_full;
mod resting;
mod small;
mod starving;
pub mod survivors;
#[cfg(test)]
mod tests;
mod warm_up;

use std::collections::BTreeMap;

use gputrace_format::Time;

use crate::ledger::{Fate, Ledger, Leftover, Process, Runner, Span, SpanId, SpanKind, Sweep};
use crate::settings::Settings;
pub use allowed::leak_key;
pub use blind::blind;
pub use finding::{Finding, Kind, Reason};
pub use lifetime::is_declared_shared;

/// A site or a habit counts as growing once this many tests have each left something.
pub const GROWING: usize = 3;

#[derive(Default)]
pub struct Policies {
    pub default: Settings,
    pub named: BTreeMap<String, Settings>,
}

impl Policies {
    pub fn of(&self, runner: &Runner) -> &Settings {
        runner.settings.as_ref().and_then(|name| self.named.get(name)).unwrap_or(&self.default)
    }
}

/// One ended span before the rules.
struct Case<'a> {
    ledger: &'a Ledger,
    settings: &'a Settings,
    runner: &'a Runner,
    id: SpanId,
    span: &'a Span,
    ended: Time,
}

struct Item<'a> {
    leftover: &'a Leftover,
    /// `None` once it is not worth listing.
    reason: Option<Reason>,
    /// Its holder may yet let go in time.
    is_undecided: bool,
}

impl Case<'_> {
    fn maker(&self, leftover: &Leftover) -> &Process {
        &self.ledger.processes[leftover.facts.process]
    }

    /// Whether the runner's own process holds it.
    fn is_own(&self, leftover: &Leftover) -> bool {
        leftover
            .holders
            .iter()
            .any(|holder| self.ledger.processes[*holder].identity() == self.runner.identity)
    }

    /// Whether its process was started by this span, which has ended and left it running.
    fn is_abandoned(&self, leftover: &Leftover) -> bool {
        let starter = self.maker(leftover).started_by.as_ref();
        !self.is_own(leftover) && starter.is_some_and(|starter| starter.span == self.id)
    }

    /// It may have, if the runner's log broke off: that log is where others' ends are recorded.
    fn went_before_session_end(&self, leftover: &Leftover) -> bool {
        match self.span.session_ended {
            Some(end) => leftover.release().is_some() && !leftover.outlived(end),
            None => {
                leftover.release().is_some() || self.ledger.lost_at(self.runner.identity).is_some()
            }
        }
    }
}

/// The items that no rule has excused yet.
fn accused<'a, 'b>(items: &'b mut [Item<'a>]) -> impl Iterator<Item = &'b mut Item<'a>> {
    items.iter_mut().filter(|item| item.reason.is_some_and(Reason::fails))
}

fn weigh<'a>(
    ledger: &'a Ledger,
    policies: &'a Policies,
    id: SpanId,
) -> Option<(Case<'a>, Vec<Item<'a>>)> {
    let span = &ledger.spans[id];
    let runner = &ledger.runners[span.runner];
    let case = Case { ledger, settings: policies.of(runner), runner, id, span, ended: span.ended? };
    // Where a runner's log breaks off, its scopes only seem to end.
    if ledger.lost_at(runner.identity).is_some_and(|lost| lost <= case.ended) {
        return None;
    }
    let item = |leftover: &'a Leftover| {
        let reason = match leftover.fate {
            // The gate's verdict stands, whatever is lost later.
            Fate::Unknown(_) => runner.is_gated.then_some(Reason::Leak),
            Fate::Swept(Sweep::Garbage) => Some(Reason::Cycle),
            Fate::Swept(Sweep::Traceback) => Some(Reason::Traceback),
            Fate::Held | Fate::Released(_) => Some(Reason::Leak),
        };
        Item { leftover, reason, is_undecided: false }
    };
    let mut items: Vec<_> =
        span.leftovers.iter().chain(inherited(&case, policies)).map(item).collect();
    for rule in [
        lifetime::apply,
        libraries::apply,
        warm_up::apply,
        late::apply,
        small::apply,
        allowed::apply,
        orphans::apply,
    ] {
        rule(&case, &mut items);
    }
    Some((case, items))
}

/// What tests added to a fixture without failing for it, and the fixture did not give back.
fn inherited<'a>(case: &Case<'a>, policies: &'a Policies) -> Vec<&'a Leftover> {
    if !matches!(case.span.kind, SpanKind::Fixture { .. }) {
        return Vec::new();
    }
    let later = case.ledger.spans.iter().skip(case.span.within.unwrap_or(case.id).into());
    let during = later.take_while(|(_, span)| span.began <= case.ended);
    let tests =
        during.filter(|(_, span)| span.kind == SpanKind::Test && !span.leftovers.is_empty());
    let items =
        tests.filter_map(|(id, _)| weigh(case.ledger, policies, id)).flat_map(|(_, items)| items);
    let kept = items.filter(|item| {
        let leftover = item.leftover;
        let host = leftover.kept_by.or(case
            .maker(leftover)
            .started_by
            .as_ref()
            .map(|starter| starter.span));
        let was_excused =
            matches!(item.reason, Some(Reason::WarmUp | Reason::Cache | Reason::OpaquePool));
        was_excused && host == Some(case.id) && leftover.outlived(case.ended)
    });
    kept.map(|item| item.leftover).collect()
}

/// The findings of one span, once it has ended.
pub fn judge(ledger: &Ledger, policies: &Policies, id: SpanId) -> Vec<Finding> {
    let Some((case, items)) = weigh(ledger, policies, id) else { return Vec::new() };
    let mut findings = finding::group(&case, &items);
    findings.extend(allowed::over_limit(&case));
    findings.extend(late::slow_returns(&case));
    findings
}

/// Failing findings first, then the largest first.
pub fn judge_run(ledger: &Ledger, policies: &Policies) -> Vec<Finding> {
    let mut findings: Vec<_> =
        ledger.spans.iter().flat_map(|(id, _)| judge(ledger, policies, id)).collect();
    survivors::add(ledger, policies, &mut findings);
    let resting = resting::find(ledger, &findings);
    findings.extend(resting);
    findings.extend(starving::find(ledger));
    let mut failures = oom::find(ledger, policies, None);
    oom::gather(ledger, &mut findings, &mut failures);
    findings.extend(failures);
    findings.extend(pool_full::find(ledger));
    findings.extend(blind::find(ledger, &policies.default));
    sort(&mut findings);
    findings
}

pub fn sort(findings: &mut [Finding]) {
    findings.sort_by_key(|finding| std::cmp::Reverse((finding.reason.fails(), finding.bytes)));
}
