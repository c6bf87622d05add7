//! Lets a Python process say what keeps its GPU memory, with no change to the program.
//!
//! There are three occasions: PyTorch has refused an allocation, the interpreter is about to shut
//! down, and `gputrace why` asks. On each, the analyzer is asked which blocks are of interest. Only
//! if there are any is the `gputrace` package imported, to search the heap for them.

mod api;
mod question;
mod search;
mod shutdown;
mod thread;

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use gputrace_format::collector_link::Doorbell;
use gputrace_format::{Time, procfs};

use self::api::Api;
use crate::process::{Process, settings};
use crate::recorder::Recorder;

/// A program that recovers from many refusals is searched after the first few, and then seldom.
const FIRST_REFUSALS: u32 = 4;
const BETWEEN_REFUSALS: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct State {
    /// `None` within if this is no CPython that we know.
    api: OnceLock<Option<Api>>,
    doorbell: OnceLock<Doorbell>,
    is_searching: AtomicBool,
    has_shut_down: AtomicBool,
    refusals: AtomicU32,
    last_refusal: AtomicU64,
}

/// `None` in a forked child, which inherits our callbacks and has not used the driver itself.
fn current() -> Option<(&'static State, &'static Api)> {
    let state = &Process::existing()?.holders;
    Some((state, state.api.get()?.as_ref()?))
}

/// Call once the process has used the driver, which has threads of its own by then.
pub fn prepare(recorder: &mut Recorder) {
    let state = &recorder.process.holders;
    let api = recorder.loaded().has_readable_python().then(Api::find).flatten();
    if state.api.set(api.filter(|api| (api.is_initialized)() != 0)).is_err() {
        return;
    }
    let Some((_, api)) = current() else { return };
    let is_watched = (api.add_pending_call)(shutdown::watch, null_mut()) == 0;
    let open = || Doorbell::open(&settings::get().directory, &procfs::describe_machine().boot_id);
    if is_watched
        && settings::get().finds_holders
        && recorder.process.writer().is_some()
        && open().is_ok_and(|doorbell| state.doorbell.set(doorbell).is_ok())
    {
        thread::start(listen, null_mut(), Some(thread::SMALL_STACK));
    }
}

/// The allocator's lock is held, so the search waits until the main thread next runs Python.
pub fn notice_refusal() {
    let Some((state, api)) = current().filter(|_| settings::get().finds_holders) else { return };
    let (now, last) = (Time::now(), Time(state.last_refusal.load(SeqCst)));
    let is_due =
        state.refusals.fetch_add(1, SeqCst) < FIRST_REFUSALS || now.since(last) > BETWEEN_REFUSALS;
    if is_due && !state.has_shut_down.load(SeqCst) && (api.is_initialized)() != 0 {
        state.last_refusal.store(now.0, SeqCst);
        (api.add_pending_call)(after_refusal, null_mut());
    }
}

extern "C-unwind" fn after_refusal(_: *mut c_void) -> c_int {
    if let Some((state, api)) = current().filter(|(state, _)| !state.has_shut_down.load(SeqCst)) {
        api.without_gil(|| search::run(state, "refusal"));
    }
    0
}

/// Sleeps for as long as nobody runs `gputrace why`.
extern "C-unwind" fn listen(_: *mut c_void) -> *mut c_void {
    while let Some((state, _)) = current()
        && state.doorbell.get().is_some_and(|doorbell| doorbell.wait().is_ok())
    {
        search::on_request(state);
    }
    null_mut()
}
