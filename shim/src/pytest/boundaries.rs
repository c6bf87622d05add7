//! Test boundaries, from what pytest does to its environment.
//!
//! pytest sets `PYTEST_CURRENT_TEST` to `<id> (<phase>)` and unsets it after the teardown. Other
//! code sets and unsets it too, by saving and restoring `os.environ`. Once a process has been seen
//! to do it from pytest's own function, only that function is believed. Where there are no Python
//! frames to tell by, the order of the values decides.

use std::sync::atomic::Ordering::Relaxed;

use gputrace_format::{Boundary, Phase, Record};

use super::exception::{Raised, last_raised};
use super::{ENVIRON_DEPTH, State, TEST_VARIABLE, is_session, record, suite, watch_this_thread};
use crate::process::settings;
use crate::recorder::Recorder;

const SETTER: &str = "_update_current_test_var";
/// A parameter can make an id longer than a record.
const MAX_ID: usize = 16_384;
const SKIPPED: &str = r#"{"mark":"raised"}"#;

/// `value` is `None` for an unset.
pub fn test_variable_changes(recorder: &mut Recorder, value: Option<&str>) {
    let process = recorder.process;
    let frames = recorder.python_frames();
    let by_pytest = frames.iter().take(ENVIRON_DEPTH).any(|frame| frame.function().is(SETTER));
    let is_watchable = by_pytest && frames.iter().any(is_session);
    let Ok(mut state) = process.runner.state.lock() else { return };
    if state.setter_seen && !by_pytest {
        return;
    }
    let next = value.and_then(parse);
    let open = state.open.as_ref().map(|(test, phase)| (test.as_str(), *phase));
    let boundary = match (open, next) {
        (_, Some((test, Phase::Setup)))
            if by_pytest || (open != next && (state.in_session || !is_inherited(value))) =>
        {
            Boundary::Setup { test: test.chars().take(MAX_ID).collect() }
        }
        (Some((test, before)), Some((same, phase))) if test == same && phase > before => {
            let has_called = by_pytest && before == Phase::Call;
            // SAFETY: pytest's own function is setting the variable, through `os.putenv`.
            let raised = has_called.then(|| unsafe { last_raised() }).flatten();
            if raised == Some(Raised::Skip) {
                process.record(&Record::Mark(SKIPPED.to_owned()));
            }
            match phase {
                Phase::Call => Boundary::Call,
                _ => Boundary::Teardown { failed: raised == Some(Raised::Failure) },
            }
        }
        (Some((_, Phase::Teardown)), None) if value.is_none() => Boundary::TestEnd,
        _ => return,
    };
    let is_setup = matches!(boundary, Boundary::Setup { .. });
    process.runner.is_between_tests.store(is_watchable && boundary == Boundary::TestEnd, Relaxed);
    let open = next.map(|(test, phase)| (test.to_owned(), phase));
    *state = State { open, in_session: true, setter_seen: by_pytest };
    record(process, boundary);
    if is_setup && is_watchable {
        watch_this_thread(recorder);
        suite::begin_if_unseen(process);
    }
    if is_watchable {
        // SAFETY: pytest's own function is on the stack that we read, and is setting the variable.
        unsafe { process.runner.collections.watch() };
    }
}

fn is_inherited(value: Option<&str>) -> bool {
    value == settings::get().inherited_test.as_deref()
        || value == std::env::var(TEST_VARIABLE).ok().as_deref()
}

fn parse(value: &str) -> Option<(&str, Phase)> {
    [(" (setup)", Phase::Setup), (" (call)", Phase::Call), (" (teardown)", Phase::Teardown)]
        .into_iter()
        .find_map(|(suffix, phase)| Some((value.strip_suffix(suffix)?, phase)))
}
