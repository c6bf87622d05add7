//! A finding in words: what happened, with the figures, and what to do next.

use super::{Builder, oom};
use crate::ledger::{Blockage, ProcessId, SpanKind};
use crate::rules::{Finding, GROWING, Reason};
use crate::units::count;

#[derive(Default)]
pub struct Words {
    pub message: String,
    pub details: Vec<String>,
    pub fix: Option<String>,
}

/// As many holders or overlapping tests as a finding spells out.
const NAMED: usize = 3;

pub fn of(builder: &Builder, found: &Finding) -> Words {
    let mut words = of_itself(builder, found);
    words.details.extend(oom::wording::of_victims(builder, &found.victims, found.oom.is_some()));
    words
}

fn of_itself(builder: &Builder, found: &Finding) -> Words {
    if let Some(diagnosis) = &found.oom {
        return oom::wording::of(builder, diagnosis);
    }
    if let Some(blockage) = &found.blockage {
        return of_blockage(builder, blockage);
    }
    if found.outlived_run || found.reason == Reason::Orphan {
        return super::orphans::words(builder, found);
    }
    if let Some((message, fix)) = found.words.clone() {
        return Words {
            message,
            details: Vec::new(),
            fix: Some(fix).filter(|fix| !fix.is_empty()),
        };
    }
    Words {
        message: message(builder, found),
        details: details(builder, found),
        fix: fix(builder, found).map(Into::into),
    }
}

fn message(builder: &Builder, found: &Finding) -> String {
    let device = found.device.map(|device| builder.label(device)).unwrap_or_default();
    let what = format!("{} on {device}", found.bytes);
    let owner = found.span.map(|span| builder.owner_name(span)).unwrap_or_default();
    let process =
        found.process.map(|id| builder.ledger.processes[id].to_string()).unwrap_or_default();
    let runner = found.span.map(|span| &builder.ledger.runners[builder.ledger.spans[span].runner]);
    let settings = runner.map_or(&builder.policies.default, |runner| builder.policies.of(runner));
    let host = found
        .fixture
        .as_ref()
        .map_or("something longer-lived".to_owned(), |name| format!("the fixture `{name}`"));
    let delay = found.delay.map(|delay| format!("{:.2} s", delay.as_secs_f64()));
    let library = found.pool.as_deref().unwrap_or_default();
    match found.reason {
        Reason::Growing => {
            format!("{what}, left by {owner}, at a site that has grown in {GROWING} tests or more.")
        }
        Reason::Overgrown => {
            format!("{what}, added by {owner} to {host}; a test may add {}.", settings.warm_up)
        }
        Reason::ContextPile => format!(
            "A process with a context on {device}, left by {owner}; {GROWING} tests or more have each left one."
        ),
        Reason::Small => {
            format!("{what}, left by {owner}; under {} does not fail.", settings.min_leak)
        }
        Reason::WarmUp => format!("{what}, added by {owner} to {host}, as a warm-up."),
        Reason::UntilExit => format!("{what}, held by {owner} to the end of the session."),
        Reason::Traceback => format!("{what} outlived {owner} only in its failure's traceback."),
        Reason::Shared => {
            format!("{what}, kept by the shared process {process}; no one test is to blame.")
        }
        Reason::Allowed => format!("{what}, left by {owner}, which its marker allows."),
        Reason::Baselined => format!("{what}, left by {owner}, as the baseline lists."),
        Reason::Late => format!(
            "{what} was released within {} of the end of {owner}.",
            delay.unwrap_or_default()
        ),
        Reason::SlowReturn => match delay {
            Some(delay) => format!(
                "{what} came back from the ended {process} {delay} after the end of {owner}."
            ),
            None => format!(
                "{what} had not come back from the ended {process} after the end of {owner}."
            ),
        },
        Reason::Cycle => {
            format!("{what} outlived {owner} in a reference cycle, until the gate collected it.")
        }
        Reason::Cache => format!("{what} is reserved by a pool of {process} and not in use."),
        Reason::OpaquePool => {
            format!("{what} went into {library}'s pool during {owner}; its contents are unknown.")
        }
        Reason::Workspace(library) => {
            format!("{what} became a workspace of {library} during {owner}.")
        }
        Reason::Context if owner.is_empty() => format!("{process} made a context on {device}."),
        Reason::Context => format!("{process} made a context on {device} during {owner}."),
        Reason::Undecided => format!(
            "{what} outlived {owner}, and the trace ends before it shows whether that was released in time."
        ),
        Reason::Leak
        | Reason::Orphan
        | Reason::Survivor
        | Reason::Starving
        | Reason::Oom(_)
        | Reason::PoolFull
        | Reason::OverLimit
        | Reason::Foreign
        | Reason::Unseen => {
            format!("{what}, left by {owner}.")
        }
    }
}

fn details(builder: &Builder, found: &Finding) -> Vec<String> {
    let ledger = builder.ledger;
    let mut lines = Vec::new();
    if matches!(found.reason, Reason::Cache | Reason::SlowReturn) {
        return lines;
    }
    for &id in found.holders.keys().take(NAMED) {
        let process = &ledger.processes[id];
        let span = found.span.map(|span| &ledger.spans[span]);
        let role = match &process.started_by {
            _ if is_runner(builder, found, id) => ", the test runner itself".to_owned(),
            Some(by) if Some(by.span) == found.span => {
                let is_fixture =
                    span.is_some_and(|span| matches!(span.kind, SpanKind::Fixture { .. }));
                format!(", started by this {}", if is_fixture { "fixture" } else { "test" })
            }
            Some(by) if !by.is_ambiguous => format!(", started by {}", builder.owner_name(by.span)),
            _ => String::new(),
        };
        let outlived_session = span
            .and_then(|span| span.session_ended)
            .is_some_and(|end| process.ended.is_none_or(|ended| ended > end));
        let state = match found.delay {
            _ if is_runner(builder, found, id) || !found.reason.fails() => String::new(),
            _ if outlived_session && (found.delay.is_none() || process.ended.is_some()) => {
                " and still running when the session ended".to_owned()
            }
            Some(delay) => format!(", for {:.1} s more", delay.as_secs_f64()),
            None => " and still running".to_owned(),
        };
        lines.push(format!("held by {process}{role}{state}"));
    }
    if let Some(more @ 1..) = found.holders.len().checked_sub(NAMED) {
        lines.push(format!("and by {}", count(more, "more process")));
    }
    if let Some(maker) = found
        .process
        .filter(|maker| !found.holders.is_empty() && !found.holders.contains_key(maker))
    {
        lines.push(format!(
            "shared by {}, which had ended or let go of it",
            ledger.processes[maker]
        ));
    }
    if let (Some(fixture), Reason::Leak | Reason::Small) = (&found.fixture, found.reason) {
        lines.push(format!("taken by the fixture `{fixture}`"));
    }
    lines
        .extend(found.explanation.iter().flat_map(|text| text.lines()).take(NAMED).map(Into::into));
    if let Some(pool) = found.pool.as_ref().filter(|_| found.allocations == 0) {
        lines.push(format!("by {pool}'s own count of the bytes in use"));
    }
    if let Some((segment, idle)) = found.pins {
        lines.push(format!(
            "pins a {segment} segment of PyTorch's cache, of which {idle} is unused"
        ));
    }
    if !found.overlapped.is_empty() {
        let names: Vec<_> =
            found.overlapped.iter().take(NAMED).map(|span| builder.owner_name(*span)).collect();
        let more = found.overlapped.len() - names.len();
        let more = if more == 0 { String::new() } else { format!(" and {more} more") };
        lines.push(format!("taken during {}{more}", names.join(", ")));
    }
    lines
}

fn is_runner(builder: &Builder, found: &Finding, process: ProcessId) -> bool {
    let ledger = builder.ledger;
    found.span.is_some_and(|span| {
        ledger.runners[ledger.spans[span].runner].identity == ledger.processes[process].identity()
    })
}

fn fix(builder: &Builder, found: &Finding) -> Option<&'static str> {
    let ledger = builder.ledger;
    let is_own = found.holders.keys().any(|holder| is_runner(builder, found, *holder));
    let is_abandoned = found.holders.keys().any(|holder| {
        ledger.processes[*holder].started_by.as_ref().map(|by| by.span) == found.span
    });
    let starters =
        found.holders.keys().filter_map(|holder| ledger.processes[*holder].started_by.as_ref());
    let is_inherited = starters.into_iter().any(|by| ledger.spans[by.span].kind == SpanKind::Test);
    let is_fixtures = found.fixture.is_some()
        || found
            .span
            .is_some_and(|span| matches!(ledger.spans[span].kind, SpanKind::Fixture { .. }));
    Some(match found.reason {
        Reason::Leak | Reason::ContextPile if !is_own && is_abandoned && is_fixtures => {
            "stop the process after the fixture's `yield`, and wait for it"
        }
        Reason::Leak | Reason::ContextPile if !is_own && is_abandoned => {
            "shut the process down in a fixture finaliser or a `finally` block, and wait for it"
        }
        Reason::Leak if !is_own && is_inherited => {
            "have that process free it before the test ends, or have the test that started it stop it"
        }
        Reason::Leak | Reason::Overgrown if !is_own => {
            "have that process free it before the test ends"
        }
        Reason::Leak if is_fixtures => "free it after the fixture's `yield`",
        Reason::Leak | Reason::Overgrown => {
            "free it, or drop the last reference to it, before the test ends"
        }
        Reason::Growing => "find what this site appends to, and empty it after each test",
        Reason::Late | Reason::SlowReturn => {
            "wait for the process and its memory in the teardown, so that the next test has the room"
        }
        Reason::Cycle => "break the cycle, or free the memory explicitly",
        Reason::Undecided => "run it under `gputrace run`, which sees the wait out",
        _ => return None,
    })
}

fn of_blockage(builder: &Builder, blockage: &Blockage) -> Words {
    let Blockage { context, held, capacity, .. } = blockage;
    let batch =
        blockage.batch.map_or("a batch".to_owned(), |tokens| format!("a batch of {tokens}"));
    let process = &builder.ledger.processes[blockage.process];
    let mut details: Vec<_> = blockage
        .filler
        .iter()
        .map(|span| format!("filled by {}", builder.owner_name(*span)))
        .collect();
    let first = blockage
        .victims
        .first()
        .map(|span| format!(", first in {}", builder.owner_name(*span)))
        .unwrap_or_default();
    let tests = if blockage.victims.len() > 1 {
        format!(" in {}", count(blockage.victims.len(), "test"))
    } else {
        String::new()
    };
    details.push(format!("{} failed since{tests}{first}", count(blockage.refusals, "call")));
    let message = format!(
        "The KV cache of llama.cpp context {context} in {process} stayed full: it holds {held} of \
         {capacity} tokens, and {batch} did not fit."
    );
    let fix = "clear it after each request, with llama_memory_clear() or, in llama-cpp-python, \
               reset(); or raise n_ctx";
    Words { message, details, fix: Some(fix.to_owned()) }
}
