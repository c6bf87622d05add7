//! A finding in words: what happened, with the figures, and what to do next.

use super::places::Phrase;
use super::{Builder, blind, fix, growth, leftovers, oom, orphans};
use crate::ledger::ProcessId;
use crate::rules::{Evidence, Finding, Reason};
use crate::units::count;
use crate::views::kv_caches::Blockage;

#[derive(Default)]
pub struct Words {
    pub message: String,
    /// For memory that was left: `message`, without its amount and its owner.
    pub phrase: Option<Phrase>,
    /// For memory that was left: a line for each process that holds it, and for each holder.
    pub processes: Vec<(Option<u32>, String)>,
    pub held_by: Vec<String>,
    /// The rest.
    pub details: Vec<String>,
    pub fix: Option<String>,
}

impl Words {
    /// An empty fix is none.
    pub fn brief(message: String, fix: &str) -> Self {
        Self::new(message, Vec::new(), (!fix.is_empty()).then(|| fix.to_owned()))
    }

    pub fn new(message: String, details: Vec<String>, fix: Option<String>) -> Self {
        Self { message, details, fix, ..Self::default() }
    }

    /// All that is said below the message.
    pub fn lines(&self) -> Vec<String> {
        let mut lines =
            first_holders(self.processes.iter().map(|(_, line)| line.clone()), "process");
        lines.extend(self.held_by.iter().take(NAMED).chain(&self.details).cloned());
        lines
    }
}

/// As many tests, processes, holders or lines as a finding or a place spells out.
pub(super) const NAMED: usize = 3;

/// The first few lines that each name a holder, and then a count of the rest.
pub(super) fn first_holders(
    lines: impl ExactSizeIterator<Item = String>,
    noun: &str,
) -> Vec<String> {
    let more = lines.len().saturating_sub(NAMED);
    let more = (more > 0).then(|| format!("and by {}", count(more, &format!("more {noun}"))));
    lines.take(NAMED).chain(more).collect()
}

/// `a`, `a and b`, `a, b and c`.
pub(super) fn list(items: &[String]) -> String {
    match items {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => items.concat(),
    }
}

pub fn of(builder: &Builder, found: &Finding) -> Words {
    let (ledger, bytes) = (builder.ledger, found.bytes);
    let device = found.device.map(|device| builder.label(device)).unwrap_or_default();
    let owner = found.span.map(|span| builder.owner_name(span)).unwrap_or_default();
    let process = found.process.map(|id| ledger.processes[id].to_string()).unwrap_or_default();
    let span = found.span.map(|span| ledger.scopes[span].name.as_str());
    let (message, fix) = match &found.evidence {
        Evidence::Oom(diagnosis) => return oom::wording::of(builder, diagnosis),
        Evidence::Fragmented(cache) => return oom::fragmentation::words(builder, cache, &device),
        Evidence::Growth(grown) => return growth::words(builder, grown),
        Evidence::PoolFull(blockage) => return of_blockage(builder, blockage),
        Evidence::Blind(gap) => return blind::words(builder, found, gap),
        Evidence::Survivor { .. } => return orphans::words(builder, found),
        Evidence::Leftovers(_) if found.reason == Reason::Orphan => {
            return orphans::words(builder, found);
        }
        Evidence::Leftovers(left) => return leftovers::words(builder, found, left),
        Evidence::SlowReturn { delay: Some(delay) } => (
            format!(
                "{bytes} on {device} came back from the ended {process} {:.2} s after the end of {owner}.",
                delay.as_secs_f64()
            ),
            fix::WAIT,
        ),
        Evidence::SlowReturn { delay: None } => (
            format!(
                "{bytes} on {device} had not come back from the ended {process} after the end of {owner}."
            ),
            fix::WAIT,
        ),
        Evidence::Context if owner.is_empty() => {
            (format!("{process} made a context on {device}."), "")
        }
        Evidence::Context => (format!("{process} made a context on {device} during {owner}."), ""),
        Evidence::IdleCache => (idle_cache(&format!("{bytes} on {device}"), &process), ""),
        Evidence::Starving { victim, wanted } => (
            format!(
                "{bytes} sat unused in the cache of {process} when {} was refused {wanted}{}.",
                ledger.processes[*victim],
                span.map(|span| format!(" during {span}")).unwrap_or_default()
            ),
            "have that process give it back first, with torch.cuda.empty_cache() or by trimming its pool",
        ),
        Evidence::OverLimit { limit } => (
            format!(
                "{} held {bytes} at its peak, and its limit is {limit}.",
                span.unwrap_or_default()
            ),
            "allocate less at once, or raise the figure in its gputrace_max_peak marker",
        ),
        Evidence::HostOom { .. } => (
            format!("{process} was refused {bytes} that was not for any one GPU."),
            "if that is pinned host memory, pin less, or give the machine more",
        ),
        Evidence::MoreOoms(more) => {
            (format!("{} failed after those that are listed.", count(*more, "more allocation")), "")
        }
        Evidence::Foreign { pid, name } => {
            (format!("pid {pid} ({name}), which is not part of this run, held up to {bytes}."), "")
        }
    };
    Words::brief(message, fix)
}

pub(super) fn idle_cache(what: &str, process: &str) -> String {
    format!("{what} is reserved by a memory pool of {process}, and is not in use.")
}

/// pytest runs `setup_method`, `setUpClass` and the like from fixtures with names of its own making.
/// This gives the method, and its class or module.
pub(super) fn setup_method_of(fixture: &str) -> Option<(&str, &str)> {
    let rest = ["_xunit_", "_unittest_"].iter().find_map(|start| fixture.strip_prefix(start))?;
    rest.split_once("_fixture_")
}

pub(super) fn fixture_title(name: &str, scope: &str) -> String {
    match setup_method_of(name) {
        Some((method, owner)) => format!("`{method}` of {owner}"),
        None if scope.is_empty() => format!("the fixture `{name}`"),
        None => format!("the {scope} fixture `{name}`"),
    }
}

pub(super) fn is_runner(builder: &Builder, found: &Finding, process: ProcessId) -> bool {
    let ledger = builder.ledger;
    found.span.is_some_and(|span| {
        ledger.scopes.runner_of_span(span).identity == ledger.processes[process].identity()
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
    details.push(format!(
        "{} failed after the cache had filled{tests}{first}",
        count(blockage.refusals, "call")
    ));
    let message = format!(
        "The KV cache of llama.cpp context {context} in {process} stayed full: it holds {held} of \
         {capacity} tokens, and {batch} did not fit."
    );
    let fix = "clear it after each request, with llama_memory_clear() or, in llama-cpp-python, \
               reset(); or raise n_ctx";
    Words::new(message, details, Some(fix.to_owned()))
}
