//! What the page opens with, as its template takes it: the headline, the places and the sums.

use minijinja::value::Serde;
use minijinja::{Value, context};

use crate::report::{Finding, Place, Report, Sum, Verdict};

/// As many places as are open. The others are folded to their first line.
const OPEN: usize = 20;
/// As many findings as are named under a sum.
const EXAMPLES: usize = 5;

/// The style sheet's name for how serious it is.
pub fn tone(place: &Place) -> &'static str {
    if place.fails { "bad" } else { "warn" }
}

/// In the order of their numbers on the page: the JSON report's places, and then the gaps.
pub fn places(report: &Report) -> impl Iterator<Item = &Place> {
    report.places.iter().chain(&report.gaps)
}

pub fn of(report: &Report) -> Value {
    let headline = report.headline();
    let (summary, scope) = headline.rsplit_once(" (").unwrap_or((&headline, ""));
    let scope = scope.trim_end_matches(')');
    // Beside places to mend, how the command ended is a detail.
    let (summary, scope) = match summary.split_once("; ") {
        Some((places, rest)) if report.verdict == Verdict::Findings => {
            (places, format!("{scope}; {rest}"))
        }
        _ => (summary, scope.to_owned()),
    };
    let has_command_failed = report.runs.iter().any(|run| run.failure().is_some());
    let tone = match report.verdict {
        Verdict::Findings => "bad",
        Verdict::Clean if report.places.is_empty() && !has_command_failed => "good",
        _ => "warn",
    };
    context! {
        headline => &headline,
        summary,
        scope,
        tone,
        entries => entries(report),
        sums => report.listed.iter().map(|it| sum(report, it)).collect::<Vec<_>>(),
    }
}

/// In the terminal's order: those that fail, the gaps, and the rest.
fn entries(report: &Report) -> Vec<Value> {
    let is_gap = |number: usize| number > report.places.len();
    let mut places: Vec<_> = (1..).zip(places(report)).collect();
    places.sort_by_key(|(number, place)| (!place.fails, !is_gap(*number)));
    let entries = places.into_iter().enumerate().map(|(rank, (number, place))| {
        let (first, is_open) = (&report.findings[place.findings[0]], rank < OPEN);
        context! {
            number,
            is_open,
            is_gap => is_gap(number),
            tone => tone(place),
            place => Value::from(Serde(place)),
            forward_site => Value::from(Serde(&first.origin.forward_site)),
            // These two are for a reader whose browser runs no script.
            stack => is_open.then(|| Value::from(Serde(&first.origin.stack))),
            victims => is_open.then(|| victims(place, first)),
        }
    });
    entries.collect()
}

fn victims(place: &Place, first: &Finding) -> Vec<String> {
    match &first.full_pool {
        Some(pool) => pool.failed_tests.clone(),
        None => place.victims.iter().filter_map(|victim| victim.test.clone()).collect(),
    }
}

fn sum(report: &Report, sum: &Sum) -> Value {
    let named = sum.findings.iter().take(if sum.is_routine { 0 } else { EXAMPLES });
    let examples = named.map(|&index| {
        let Finding { message, origin, .. } = &report.findings[index];
        context! { number => index + 1, message, site => Value::from(Serde(&origin.distinct_site)) }
    });
    context! {
        reason => sum.reason,
        message => &sum.message,
        length => sum.findings.len(),
        is_unseen => report.findings[sum.findings[0]].is_opaque_pool(),
        examples => examples.collect::<Vec<_>>(),
    }
}
