//! From the ledger to findings. The gate and the report both come here, so they cannot disagree.
//!
//! Each block that outlived its span starts as a leak. The rules, in order, may each give it another
//! reason. `docs/reference/findings.md` states them for users.

mod allowed;
mod baseline;
mod blind;
mod case;
mod covered;
mod finding;
mod garbage;
pub mod growth;
pub mod holder;
mod informational;
mod late;
mod leftovers;
mod libraries;
mod lifetime;
pub mod oom;
mod orphans;
mod pool_full;
mod reason;
mod replaced;
mod small;
mod starving;
pub mod survivors;
mod suspects;
#[cfg(test)]
mod tests;
mod warm_up;

use crate::analysis::Analysis;
use crate::ledger::{Leftover, SpanId, SpanKind};
pub use baseline::Footprint;
pub use blind::{Blind, losses};
use case::{Case, Item, Screened, accused};
pub use covered::is_covered;
pub use finding::{Evidence, Finding};
pub use leftovers::{Accepted, Leftovers};
pub use lifetime::is_declared_shared;
pub use reason::{Kind, Reason};
pub use suspects::Suspects;

/// A place or a habit counts as growing once this many tests have each left something.
pub const GROWING: usize = 3;

type BlockRule = for<'a> fn(&Case<'a>, &mut [Item<'a>]);

/// These say whether a block is its span's to answer for. None of them depends on another span's
/// verdict, so the later rules can ask the same of earlier spans.
const SCREENING: &[BlockRule] =
    &[lifetime::apply, garbage::apply, libraries::apply, warm_up::apply, late::apply];

/// These weigh what the span does have to answer for.
const WEIGHING: &[BlockRule] = &[
    replaced::apply,
    baseline::apply,
    allowed::by_settings,
    small::apply,
    allowed::by_marker,
    orphans::apply,
];

/// These find what is about a span, and not about its blocks.
const OF_SPANS: &[fn(&Case) -> Vec<Finding>] = &[allowed::over_limit, late::slow_returns];

/// These add to the findings of the whole run. Each sees what the rules before it have found.
const OF_RUNS: &[fn(&Analysis, &mut Vec<Finding>)] = &[
    growth::add,
    survivors::add,
    informational::add,
    starving::add,
    oom::add,
    pool_full::add,
    blind::add,
];

/// What tests added to a fixture without failing for it, and the fixture did not give back.
fn inherited<'a>(case: &Case<'a>) -> Vec<&'a Leftover> {
    if !matches!(case.span.kind, SpanKind::Fixture { .. }) {
        return Vec::new();
    }
    let later = case.ledger.scopes.spans().skip(case.span.within.unwrap_or(case.id).into());
    let during = later.take_while(|(_, span)| span.began <= case.ended);
    let tests =
        during.filter(|(_, span)| span.kind == SpanKind::Test && !span.leftovers.is_empty());
    let items = tests
        .filter_map(|(id, _)| case.other(id))
        .flat_map(|test| test.screen(&test.span.leftovers));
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
pub fn judge(analysis: &Analysis, id: SpanId) -> Vec<Finding> {
    Case::of(analysis, Screened::default(), id).map(findings_of).unwrap_or_default()
}

fn judge_spans(analysis: &Analysis) -> Vec<Finding> {
    let screened = Screened::default();
    let cases = analysis
        .ledger
        .scopes
        .spans()
        .filter_map(|(id, _)| Case::of(analysis, screened.clone(), id));
    cases.flat_map(findings_of).collect()
}

fn findings_of(case: Case) -> Vec<Finding> {
    let mut items = case.screen(case.span.leftovers.iter().chain(inherited(&case)));
    if items.iter().any(Item::is_accused) {
        WEIGHING.iter().for_each(|rule| rule(&case, &mut items));
    }
    let mut findings = leftovers::group(&case, &items);
    findings.extend(OF_SPANS.iter().flat_map(|rule| rule(&case)));
    findings
}

/// Failing findings first, then the largest first.
pub fn judge_run(analysis: &Analysis) -> Vec<Finding> {
    let mut findings = judge_spans(analysis);
    OF_RUNS.iter().for_each(|rule| rule(analysis, &mut findings));
    sort(&mut findings);
    findings
}

pub fn sort(findings: &mut [Finding]) {
    findings.sort_by_key(|finding| std::cmp::Reverse((finding.fails(), finding.bytes)));
}
