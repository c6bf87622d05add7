//! Runs the package's search on a thread of its own, while the main thread waits.
//!
//! On that thread no signal handler, debugger or profiler of the program's runs, and the program's
//! recursion depth does not count. The main thread waits because the search refers to all that it
//! has seen: a step that went on meanwhile could not free its tensors.

use std::ffi::{CString, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::{State, current, question, thread};
use crate::marks;

/// The program goes on after this, even if the search is stuck behind a lock that it holds.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(2);
const NO_PACKAGE: &str = r#"{"mark":"unsearchable"}"#;

/// For the main thread, without the GIL.
pub fn run(state: &State, occasion: &str) {
    wait(state);
    if let Some(question) = question::fetch(occasion)
        && !state.is_searching.swap(true, SeqCst)
    {
        start::<true>(state, question);
        wait(state);
    }
}

pub fn on_request(state: &State) {
    let Some(question) = question::fetch("request") else { return };
    wait(state);
    if state.is_searching.swap(true, SeqCst) {
        return;
    }
    // A shutdown sets its flag and then waits for ours, so no search begins behind its back.
    match state.has_shut_down.load(SeqCst) {
        true => state.is_searching.store(false, SeqCst),
        false => start::<false>(state, question),
    }
}

pub fn wait(state: &State) {
    let began = Instant::now();
    while state.is_searching.load(SeqCst) && began.elapsed() < LONGEST_PAUSE {
        std::thread::sleep(POLL);
    }
}

fn start<const MAIN_WAITS: bool>(state: &State, question: CString) {
    let question = question.into_raw();
    if !thread::start(search::<MAIN_WAITS>, question.cast(), None) {
        // SAFETY: no thread has taken it.
        drop(unsafe { CString::from_raw(question) });
        state.is_searching.store(false, SeqCst);
    }
}

/// It owns nothing that has a destructor while it is in CPython, which may end the thread.
extern "C-unwind" fn search<const MAIN_WAITS: bool>(question: *mut c_void) -> *mut c_void {
    let Some((state, api)) = current() else { return null_mut() };
    if (api.is_initialized)() != 0 {
        let gil = (api.attach)();
        // The import would start a collection, and free the very garbage that filled the GPU. A
        // main thread that still runs could notice the change, or make one of its own.
        let was_collecting = MAIN_WAITS && (api.disable_gc)() == 1;
        let module = (api.import)(c"gputrace._enquiry".as_ptr());
        match module {
            Some(module) => {
                // Only now, since the main thread may hold a lock that an import needs.
                (api.add_pending_call)(pause, null_mut());
                api.call(module, c"answer", (api.string)(question.cast()));
            }
            None => marks::record(NO_PACKAGE),
        }
        if was_collecting {
            (api.enable_gc)();
        }
        (api.clear_error)();
        (api.release)(module);
        (api.detach)(gil);
    }
    // SAFETY: `start` gave it to this thread.
    drop(unsafe { CString::from_raw(question.cast()) });
    state.is_searching.store(false, SeqCst);
    null_mut()
}

extern "C-unwind" fn pause(_: *mut c_void) -> c_int {
    if let Some((state, api)) = current().filter(|(state, _)| state.is_searching.load(SeqCst)) {
        api.without_gil(|| wait(state));
    }
    0
}
