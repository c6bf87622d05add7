//! What to do about a leak, by who took it and what holds it.

use super::Builder;
use super::holder::Keeper;
use super::wording::{is_runner, setup_method_of};
use crate::ledger::{Library, SpanKind, is_harness};
use crate::rules::holder::cached_function;
use crate::rules::{Finding, Leftovers, Reason};

/// The methods that pytest and unittest call before tests, each with the one that they call after.
const TEARDOWNS: [(&str, &str); 8] = [
    ("setup_method", "teardown_method"),
    ("setup_function", "teardown_function"),
    ("setup_class", "teardown_class"),
    ("setup_module", "teardown_module"),
    ("setUp", "tearDown"),
    ("asyncSetUp", "asyncTearDown"),
    ("setUpClass", "tearDownClass"),
    ("setUpModule", "tearDownModule"),
];

pub const GRAPH: &str = "keep `loss.item()` or `.detach()`, not the tensor with its graph";
pub const WAIT: &str =
    "wait for the process and its memory in the teardown, so that the next test has the room";

pub fn of(builder: &Builder, found: &Finding, left: &Leftovers) -> Option<String> {
    let ledger = builder.ledger;
    let is_own = left.holders.keys().any(|holder| is_runner(builder, found, *holder));
    let is_abandoned = left.holders.keys().any(|holder| {
        ledger.processes[*holder].started_by.as_ref().map(|by| by.span) == found.span
    });
    let starters =
        left.holders.keys().filter_map(|holder| ledger.processes[*holder].started_by.as_ref());
    let is_inherited = starters.into_iter().any(|by| ledger.scopes[by.span].kind == SpanKind::Test);
    let is_fixtures = left.fixture.is_some()
        || found
            .span
            .is_some_and(|span| matches!(ledger.scopes[span].kind, SpanKind::Fixture { .. }));
    let teardown = teardown_of(builder, found, left);
    let ending = match teardown {
        Some(method) => format!("in `{method}`"),
        None => "when the fixture ends: have it `yield` its value, and do this after the `yield`"
            .to_owned(),
    };
    let is_fixtures = is_fixtures || teardown.is_some();
    let when = if is_fixtures { &ending } else { "before the test ends" };
    let by_holder = builder.keeper(found).map(|keeper| for_holder(&keeper, when));
    let fix = match found.reason {
        Reason::Leak | Reason::ContextPile if !is_own && is_abandoned && is_fixtures => {
            return Some(format!("stop the process and wait for it {ending}"));
        }
        Reason::Leak | Reason::ContextPile if !is_own && is_abandoned => {
            "shut the process down in a fixture finalizer or a `finally` block, and wait for it"
        }
        Reason::Leak if !is_own && is_inherited => {
            "have that process free it before the test ends, or have the test that started it stop it"
        }
        Reason::Leak | Reason::Overgrown if !is_own => {
            "have that process free it before the test ends"
        }
        Reason::Leak | Reason::Growing if by_holder.is_some() => return by_holder,
        Reason::Leak if is_fixtures => {
            return Some(format!("free it, or drop the last reference to it, {ending}"));
        }
        Reason::Leak | Reason::Overgrown => {
            "free it, or drop the last reference to it, before the test ends"
        }
        Reason::Growing => match ledger.stacks[found.stack].library {
            Some(Library::Communicator(_)) => {
                "destroy each communicator that a test makes, as with torch.distributed.destroy_process_group()"
            }
            Some(Library::Workspace(_)) => {
                "destroy each handle or plan that a test makes, or share one"
            }
            _ => "find what this place appends to, and empty it after each test",
        },
        Reason::Late => WAIT,
        Reason::Cycle => "break the cycle, or free the memory explicitly",
        Reason::Undecided => {
            "run it under `gputrace run`, which waits to see whether the memory is freed"
        }
        _ => return None,
    };
    Some(fix.to_owned())
}

/// The stack names the method that took it. Another process's stack does not, but the fixture from
/// which pytest called that method does.
fn teardown_of(builder: &Builder, found: &Finding, left: &Leftovers) -> Option<&'static str> {
    let ledger = builder.ledger;
    let on_stack = ledger.stacks.frames_of(found.stack).rev().find_map(|frame| {
        let (file, function) = frame.python_function()?;
        TEARDOWNS.iter().find(|(setup, _)| *setup == function && !is_harness(file))
    });
    let span = found.span.map(|span| ledger.scopes[span].name.as_str());
    let method = left.fixture.as_deref().or(span).and_then(setup_method_of);
    let in_name = || TEARDOWNS.iter().find(|(setup, _)| method.is_some_and(|(it, _)| it == *setup));
    on_stack.or_else(in_name).map(|(_, teardown)| *teardown)
}

/// `when` is the moment at which the user's code can let go.
fn for_holder(keeper: &Keeper, when: &str) -> String {
    let (Keeper { expression, variable, .. }, name) = (keeper, keeper.name());
    let root = |kind: &str| variable.strip_prefix(kind)?.strip_suffix('>');
    if let Some(function) = cached_function(expression) {
        let name = function.rsplit('.').next().unwrap_or(function);
        format!(
            "call `{name}.cache_clear()` after the test; or, if the cache is meant to stay, add \
             `holder = \"{name}\"` with a size and a reason to [[tool.gputrace.allow]]"
        )
    } else if keeper.is_graph() {
        GRAPH.to_owned()
    } else if expression.contains(".__traceback__") || expression.starts_with("sys.last_") {
        "keep the exception's text, not the exception: its traceback keeps every local variable"
            .to_owned()
    } else if root("<parameter ").is_some() {
        "pytest keeps parameters for the whole session: move a copy to the GPU, or pass a function \
         that makes the value"
            .to_owned()
    } else if let Some(thread) = root("<thread ") {
        format!("the thread `{thread}` is still running: stop it and `join()` it {when}")
    } else if let Some(context) = root("<context ") {
        format!("`reset()` the context variable `{context}` {when}")
    } else if let Some(fixture) = root("<fixture ") {
        format!("the fixture `{fixture}` outlives the test: take this out of its value {when}")
    } else if variable.starts_with("self.") {
        format!("the test runner keeps `self` after the test: `del {variable}` {when}")
    } else if keeper.is_container {
        let is_item = expression.ends_with(']') || expression == variable;
        let copy_or = if is_item { "keep only CPU copies in it, or " } else { "" };
        format!("`{name}` is a global: {copy_or}call `{name}.clear()` {when}")
    } else if let Some(container) = keeper.inner_container() {
        format!("`{container}` outlives the test: call `{container}.clear()` {when}")
    } else if let Some(attribute) = keeper.attribute() {
        format!("`{name}` is a global: drop it, or its attribute `{attribute}`, {when}")
    } else if expression == variable {
        format!("`{name}` is a global: make it a local variable, or set it to None {when}")
    } else {
        format!("`{name}` is a global: drop it, or what the test put into it, {when}")
    }
}
