//! Memory that a test or a fixture has left, in words.

use super::places::Phrase;
use super::wording::{Words, fixture_title, idle_cache, is_runner};
use super::{Builder, fix};
use crate::ledger::{ProcessId, SpanKind};
use crate::rules::{Accepted, Finding, GROWING, Leftovers, Reason};
use crate::units::count;

/// As many holders or overlapping tests as a finding spells out.
const NAMED: usize = 3;
const GROWS: &str = ", at a place that keeps growing from test to test";

pub fn words(builder: &Builder, found: &Finding, left: &Leftovers) -> Words {
    let device = found.device.map(|device| builder.label(device)).unwrap_or_default();
    let owner = found.span.map(|span| builder.owner_name(span)).unwrap_or_default();
    let process = found.process.map(|id| builder.ledger.processes[id].to_string());
    let (amount, process) = (format!("{} on {device}", found.bytes), process.unwrap_or_default());
    let phrase = phrase(builder, found, left);
    let message = match found.reason {
        Reason::Cache => return Words::brief(idle_cache(&amount, &process), ""),
        Reason::ContextPile => format!(
            "A process with a CUDA context on {device}, left by {owner}; {GROWING} tests or more have each left one."
        ),
        Reason::Shared => {
            format!("{amount}, kept by the shared process {process}; no one test is to blame.")
        }
        _ => phrase.with(&amount, &owner),
    };
    let holders = left.holders.keys().map(|id| held_by(builder, found, left, *id));
    let has_amount = !matches!(found.reason, Reason::ContextPile | Reason::Shared);
    Words {
        message,
        phrase: has_amount.then_some(phrase),
        processes: holders.collect(),
        held_by: left.explanation.iter().flat_map(|it| it.lines()).map(Into::into).collect(),
        details: remarks(builder, found, left),
        fix: fix::of(builder, found, left),
    }
}

fn phrase(builder: &Builder, found: &Finding, left: &Leftovers) -> Phrase {
    let runner = found.span.map(|span| builder.ledger.scopes.runner_of_span(span));
    let settings = runner.map_or(&builder.policies.default, |runner| builder.policies.of(runner));
    let fixture = left.fixture.as_ref().map(|name| fixture_title(name, ""));
    let host = fixture.unwrap_or("a process or an object that outlives the test".to_owned());
    let delay = left.delay.map(|delay| format!("{:.2} s", delay.as_secs_f64())).unwrap_or_default();
    let pool = left.pool.as_deref().unwrap_or_default();
    let left_by = |end: &str| Phrase::new(", left by", end);
    match (found.reason, &left.accepted) {
        (Reason::Growing, _) if found.bytes < settings.min_leak => {
            left_by(&format!("{GROWS}, and has reached {} in all", settings.min_leak))
        }
        (Reason::Growing, _) => left_by(GROWS),
        (Reason::Replaced, _) => left_by(", which freed as much at the same place; nothing grew"),
        (Reason::Small, _) => {
            left_by(&format!("; the `min-leak` setting lets less than {} pass", settings.min_leak))
        }
        (Reason::Allowed, Some(Accepted::Allowance { entry, .. })) => {
            left_by(&format!(", which the settings allow: {}", entry.reason.trim_end_matches('.')))
        }
        (Reason::Allowed, _) => left_by(", which its marker allows"),
        (Reason::Baselined, _) => left_by(", as the baseline lists"),
        (Reason::Overgrown, _) => Phrase::new(
            ", added by",
            format!(" to {host}; a test may add {}, by the `warm-up` setting", settings.warm_up),
        ),
        (Reason::WarmUp, _) => Phrase::new(", added by", format!(" to {host}, as a warm-up")),
        (Reason::UntilExit, _) => Phrase::new(", held by", " to the end of the session"),
        (Reason::Traceback, _) => Phrase::new(" outlived", " only in its failure's traceback"),
        (Reason::Late, _) => {
            Phrase::new(format!(" was released late, within {delay} of the end of"), "")
        }
        (Reason::Cycle, _) => {
            Phrase::new(" outlived", " in a reference cycle, until the garbage was collected")
        }
        (Reason::OpaquePool, _) => {
            Phrase::new(format!(" went into {pool}'s pool during"), "; its contents are unknown")
        }
        (Reason::Workspace(library), _) => {
            Phrase::new(format!(" became a workspace of {library} during"), "")
        }
        (Reason::Communicator(library), _) => {
            Phrase::new(format!(" went into a communicator of {library} during"), "")
        }
        (Reason::Undecided, _) => Phrase::new(
            " outlived",
            ", and the trace ends before it shows whether that was released in time",
        ),
        _ => left_by(""),
    }
}

/// The line for one process that holds it, with that process's pid unless it is the test runner.
fn held_by(
    builder: &Builder,
    found: &Finding,
    left: &Leftovers,
    id: ProcessId,
) -> (Option<u32>, String) {
    let process = &builder.ledger.processes[id];
    if is_runner(builder, found, id) {
        return (None, format!("held by {process}, the test runner itself"));
    }
    let span = found.span.map(|span| &builder.ledger.scopes[span]);
    let role = match &process.started_by {
        Some(by) if Some(by.span) == found.span => {
            let is_fixture = span.is_some_and(|span| matches!(span.kind, SpanKind::Fixture { .. }));
            format!(", started by this {}", if is_fixture { "fixture" } else { "test" })
        }
        Some(by) if !by.is_ambiguous => format!(", started by {}", builder.owner_name(by.span)),
        _ => String::new(),
    };
    let outlived_session = span
        .and_then(|span| span.session_ended)
        .is_some_and(|end| process.ended.is_none_or(|ended| ended > end));
    let state = match left.delay {
        _ if !found.reason.fails() => String::new(),
        _ if outlived_session && (left.delay.is_none() || process.ended.is_some()) => {
            " and still running when the session ended".to_owned()
        }
        Some(delay) => format!(", which freed it only {:.1} s later", delay.as_secs_f64()),
        None => " and still running".to_owned(),
    };
    (Some(process.start.key.pid), format!("held by {process}{role}{state}"))
}

fn remarks(builder: &Builder, found: &Finding, left: &Leftovers) -> Vec<String> {
    let mut lines = Vec::new();
    let has_let_go =
        |maker: &ProcessId| !left.holders.is_empty() && !left.holders.contains_key(maker);
    if let Some(maker) = found.process.filter(has_let_go) {
        let maker = &builder.ledger.processes[maker];
        lines.push(format!("shared by {maker}, which had ended or freed it"));
    }
    if let (Some(fixture), Reason::Leak | Reason::Small) = (&left.fixture, found.reason) {
        lines.push(format!("taken by {}", fixture_title(fixture, "")));
    }
    lines.extend(left.accepted.as_ref().filter(|_| found.reason.fails()).map(excess));
    if let Some(pool) = left.pool.as_ref().filter(|_| left.allocations == 0) {
        lines.push(format!("the figure is {pool}'s own count of the bytes in use"));
    }
    if let Some((segment, idle)) = left.pins {
        lines.push(format!(
            "it pins a {segment} segment of PyTorch's cache, of which {idle} is unused"
        ));
    }
    if !left.overlapped.is_empty() {
        let names: Vec<_> =
            left.overlapped.iter().take(NAMED).map(|span| builder.owner_name(*span)).collect();
        let more = left.overlapped.len() - names.len();
        let more =
            if more == 0 { String::new() } else { format!(" and {}", count(more, "more test")) };
        lines.push(format!("taken during {}{more}", names.join(", ")));
    }
    lines
}

/// Why the baseline or the settings do not excuse it.
fn excess(accepted: &Accepted) -> String {
    match accepted {
        Accepted::Allowance { held, entry } => format!(
            "the settings allow {} for {entry} ({}), and that now holds {held}",
            entry.size, entry.reason
        ),
        Accepted::PastMarker { held, allowed } => {
            format!(
                "the test's gputrace_allow_leak marker allows {allowed}, and it left {held} in all"
            )
        }
        Accepted::PastBaseline { held, listed } => {
            format!(
                "the baseline lists {listed} at this place, and tests have now left {held} there"
            )
        }
        Accepted::UnlikeBaseline { listed } => format!(
            "the baseline lists {listed} at this place, but in allocations of other sizes or with another holder"
        ),
    }
}
