//! Test boundaries, from what pytest does to its environment.
//!
//! pytest sets `PYTEST_CURRENT_TEST` to `<id> (<phase>)` and unsets it after the teardown. Other
//! code sets and unsets it too, by saving and restoring `os.environ`. Once a process has been seen
//! to do it from pytest's own function, only that function is believed. Where there are no Python
//! frames to tell by, the order of the values decides.

use std::ffi::c_char;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

pub use gputrace_format::run_directory::TEST_VARIABLE;
use gputrace_format::{Boundary, Phase, Record};

use crate::loader;
use crate::process::{Process, settings};
use crate::recorder::{Recorder, thread_id};
use crate::stack::PythonFrame;

/// pytest 8.2 and later restore this as `main` returns.
pub const VERSION_VARIABLE: &str = "PYTEST_VERSION";

const SETTER: &str = "_update_current_test_var";
/// On the stack from a session's start to its finish.
const SESSION: &str = "wrap_session";
/// A parameter can make an id longer than a record.
const MAX_ID: usize = 16_384;
/// How far `os.environ`'s own methods put their caller from the top of the stack.
const ENVIRON_DEPTH: usize = 4;

#[derive(Default)]
pub struct Runner {
    state: Mutex<State>,
    /// The thread that runs tests, while it is between two and its stack would show the session's
    /// end; else zero.
    idle_thread: AtomicU32,
}

#[derive(Default)]
struct State {
    open: Option<(String, Phase)>,
    in_session: bool,
    setter_seen: bool,
}

/// `value` is `None` for an unset.
pub fn test_variable_changes(recorder: &mut Recorder, value: Option<&str>) {
    let process = recorder.process;
    let frames = recorder.python_frames().unwrap_or_default();
    let by_pytest = frames.iter().take(ENVIRON_DEPTH).any(|frame| frame.function().is(SETTER));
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
            if phase == Phase::Call {
                Boundary::Call
            } else {
                Boundary::Teardown {
                    failed: by_pytest && before == Phase::Call && has_last_exception(),
                }
            }
        }
        (Some((_, Phase::Teardown)), None) if value.is_none() => Boundary::TestEnd,
        _ => return,
    };
    let watch = boundary == Boundary::TestEnd && within_session(frames);
    process.runner.idle_thread.store(if watch { thread_id() } else { 0 }, Relaxed);
    let open = next.map(|(test, phase)| (test.to_owned(), phase));
    *state = State { open, in_session: true, setter_seen: by_pytest };
    record(process, boundary);
}

pub fn version_variable_changes(recorder: &mut Recorder) {
    let frames = recorder.python_frames().unwrap_or_default();
    let by_pytest =
        frames.iter().take(ENVIRON_DEPTH).any(|frame| frame.file().text().contains("/_pytest/"));
    if by_pytest && !within_session(frames) {
        // The tests may all have run in forked children, which never see the session end.
        let process = recorder.process;
        if process.existing_writer().is_none() && settings::get().directory.exists() {
            record(process, Boundary::SessionEnd);
        }
        end_session(process);
    }
}

impl Runner {
    pub fn is_between_tests(&self) -> bool {
        let idle = self.idle_thread.load(Relaxed);
        idle != 0 && idle == thread_id()
    }
}

/// Call before the process frees memory, closes a pipe or signals another. What only the runner's exit releases is
/// a leak, and an xdist worker gives no other sign that its session has finished.
pub fn notice_session_end(recorder: &mut Recorder) {
    if recorder.process.runner.is_between_tests()
        && !within_session(recorder.python_frames().unwrap_or_default())
    {
        end_session(recorder.process);
    }
}

pub fn end_session(process: &Process) {
    if let Ok(mut state) = process.runner.state.lock()
        && state.in_session
    {
        (state.open, state.in_session) = (None, false);
        process.runner.idle_thread.store(0, Relaxed);
        record(process, Boundary::SessionEnd);
    }
}

fn record(process: &Process, boundary: Boundary) {
    process.record_census();
    process.record(&Record::Boundary(boundary));
}

/// pytest notes a call's exception in `sys.last_value`, and removes that as the next call begins.
/// Call only from pytest's own `setenv`, which holds the GIL.
fn has_last_exception() -> bool {
    loader::visit(|object| object.function(c"PySys_GetObject")).is_some_and(|address| {
        // SAFETY: the stable API's signature. It lends its result, and sets no error.
        let get =
            unsafe { std::mem::transmute::<usize, extern "C" fn(*const c_char) -> usize>(address) };
        get(c"last_value".as_ptr()) != 0
    })
}

fn within_session(frames: &[PythonFrame]) -> bool {
    frames.iter().any(|frame| frame.function().is(SESSION))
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
