//! What pytest is doing, told from its calls of the C library and from its Python frames. None of
//! this needs the plugin.

mod api;
mod boundaries;
mod exception;
mod garbage;
mod session;
mod suite;

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

pub use boundaries::test_variable_changes;
pub use gputrace_format::run_directory::TEST_VARIABLE;
use gputrace_format::{Boundary, Phase, Record};
pub use session::{notice_exit, notice_session_end, notice_suite_end, version_variable_changes};

use crate::process::Process;
use crate::recorder::{Recorder, thread_id};
use crate::stack::PythonFrame;

/// pytest 8.2 and later set this as `main` begins, and restore it as `main` returns.
pub const VERSION_VARIABLE: &str = "PYTEST_VERSION";

/// On the stack from a session's start to its finish.
const SESSION: &str = "wrap_session";
/// How far `os.environ`'s own methods put their caller from the top of the stack.
const ENVIRON_DEPTH: usize = 4;

#[derive(Default)]
pub struct Runner {
    state: Mutex<State>,
    pub suite: suite::Suite,
    collections: garbage::Collections,
    /// The thread whose stack will show the session's end, or zero.
    thread: AtomicU32,
    is_in_main: AtomicBool,
    is_between_tests: AtomicBool,
    /// Where CPython's own module begins and ends.
    interpreter: [AtomicU64; 2],
}

#[derive(Default)]
struct State {
    open: Option<(String, Phase)>,
    in_session: bool,
    setter_seen: bool,
}

impl Runner {
    /// Whether this is pytest's thread, and `address` is in CPython itself. It allocates nothing.
    pub fn is_caller(&self, address: u64) -> bool {
        let [start, end] = self.interpreter.each_ref().map(|bound| bound.load(Relaxed));
        (start..end).contains(&address) && self.is_this_thread()
    }

    fn is_this_thread(&self) -> bool {
        self.thread.load(Relaxed) == thread_id()
    }
}

/// Call before a free is recorded.
#[inline]
pub fn notice_free(recorder: &mut Recorder) {
    notice_session_end(recorder);
    recorder.process.runner.collections.note(recorder.process);
}

/// Takes the calling thread for the one that runs the session.
fn watch_this_thread(recorder: &mut Recorder) {
    let runner = &recorder.process.runner;
    let code = recorder.loaded().interpreter().unwrap_or_default();
    runner.interpreter[0].store(code.start, Relaxed);
    runner.interpreter[1].store(code.end, Relaxed);
    runner.thread.store(thread_id(), Relaxed);
}

fn record(process: &Process, boundary: Boundary) {
    process.record_census();
    process.record(&Record::Boundary(boundary));
}

fn is_session(frame: &PythonFrame) -> bool {
    frame.function().is(SESSION)
}
