//! The start and the end of a session. The suite ends with its last test, and the session ends later,
//! once every plugin has cleaned up.

use std::sync::atomic::Ordering::Relaxed;

use gputrace_format::Boundary;

use super::{ENVIRON_DEPTH, is_session, record, suite, watch_this_thread};
use crate::cancellation;
use crate::process::{Process, settings};
use crate::recorder::{Recorder, thread_id};

pub fn version_variable_changes(recorder: &mut Recorder, is_set: bool) {
    let process = recorder.process;
    let frames = recorder.python_frames();
    let by_pytest =
        frames.iter().take(ENVIRON_DEPTH).any(|frame| frame.file().text().contains("/_pytest/"));
    if !by_pytest || frames.iter().any(is_session) {
        return;
    }
    // A pytest that inherited the variable restores it by setting it again.
    let is_entering = is_set && !process.runner.is_in_main.load(Relaxed);
    process.runner.is_in_main.store(is_entering, Relaxed);
    if is_entering {
        watch_this_thread(recorder);
        return suite::begin(process);
    }
    suite::end(process);
    // The tests may all have run in other processes, which do not see the session end.
    if !end_session(process) && settings::get().directory.exists() {
        record(process, Boundary::SessionEnd);
    }
}

/// Call before a `chdir`. When its loop over the tests is over, for whatever reason, pytest goes back
/// to the folder in which it started. A session within a test does the same, and does not count.
pub fn notice_suite_end(recorder: &mut Recorder) {
    let process = recorder.process;
    if let [caller, outer @ ..] = &recorder.python_frames()[..]
        && is_session(caller)
        && !outer.iter().any(is_session)
    {
        suite::end(process);
    }
}

/// Call before the process frees memory, closes a pipe or signals another. What only the runner's
/// exit releases is a leak, and an xdist worker gives no other sign that its session has finished.
#[inline]
pub fn notice_session_end(recorder: &mut Recorder) {
    let runner = &recorder.process.runner;
    if runner.is_between_tests.load(Relaxed) && runner.is_this_thread() {
        end_if_outside_session(recorder);
    }
}

#[cold]
#[inline(never)]
fn end_if_outside_session(recorder: &mut Recorder) {
    let _cancellation = cancellation::Postponed::now();
    if !is_in_session(recorder) {
        suite::end(recorder.process);
        end_session(recorder.process);
    }
}

/// A library that calls `exit` in the middle of the suite ends the session, and cuts the suite short.
pub fn notice_exit(recorder: &mut Recorder) {
    let process = recorder.process;
    if process.runner.suite.is_open() && thread_id() == process.pid() && !is_in_session(recorder) {
        suite::end(process);
    }
    end_session(process);
}

fn is_in_session(recorder: &mut Recorder) -> bool {
    recorder.python_frames().iter().any(is_session)
}

/// Returns whether this process had run tests.
fn end_session(process: &Process) -> bool {
    let Ok(mut state) = process.runner.state.lock() else { return false };
    let had_tests = std::mem::take(&mut state.in_session);
    if had_tests {
        state.open = None;
        process.runner.collections.stop();
        process.runner.is_between_tests.store(false, Relaxed);
        record(process, Boundary::SessionEnd);
    }
    had_tests
}
