//! Marks the start of the interpreter's shutdown. What it frees from then on was still held.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use gputrace_format::procfs;

use super::api::{Api, Method, Object};
use super::{current, search};
use crate::marks;
use crate::process::settings;

const NO_ARGUMENTS: c_int = 4;
const LONGEST_WAIT_FOR_AUTOGRAD: Duration = Duration::from_secs(1);

static AT_EXIT: Method = Method {
    // SAFETY: the first character of a static string.
    name: unsafe { &*c"gputrace_at_exit".as_ptr() },
    function: at_exit,
    flags: NO_ARGUMENTS,
    documentation: 0,
};

/// A pending call. CPython runs any that are left before it calls the `atexit` functions.
pub extern "C-unwind" fn watch(_: *mut c_void) -> c_int {
    let Some((_, api)) = current() else { return 0 };
    // The module is built in, so an error here is a signal handler's, and is the program's to catch.
    let Some(atexit) = (api.import_plainly)(c"atexit".as_ptr(), 0, 0, 0, 0) else { return -1 };
    if !api.call(atexit, c"register", (api.function)(&AT_EXIT, 0, 0)) {
        (api.clear_error)();
    }
    (api.release)(Some(atexit));
    0
}

extern "C-unwind" fn at_exit(_: usize, _: usize) -> Option<Object> {
    let Some((state, api)) = current() else { return (Api::find()?.boolean)(0) };
    if !state.has_shut_down.swap(true, SeqCst) {
        let exception = uncaught(api).map_or("null".to_owned(), |name| format!(r#""{name}""#));
        api.without_gil(|| {
            search::wait(state);
            let_autograd_finish();
            marks::record(&format!(r#"{{"mark":"shutdown","exception":{exception}}}"#));
            if settings::get().finds_holders {
                search::run(state, "exit");
            }
        });
    }
    (api.boolean)(0)
}

/// After `backward` has returned, PyTorch's autograd thread still takes the GIL to drop its task.
/// If the interpreter finalizes while that thread waits for the GIL, the process aborts. Giving up
/// the GIL for a moment, as we do here, would make that about twice as likely.
fn let_autograd_finish() {
    let is_busy =
        |thread: procfs::Stat| !thread.is_asleep && thread.name.starts_with(b"pt_autograd");
    let began = Instant::now();
    while procfs::own_threads().any(is_busy) && began.elapsed() < LONGEST_WAIT_FOR_AUTOGRAD {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The class of the exception that is ending the process. A prompt, a notebook and pytest set
/// `sys.last_traceback` too: the first two have a `sys.ps1`, and pytest's traceback has callers.
fn uncaught(api: &Api) -> Option<String> {
    (api.sys_attribute)(c"ps1".as_ptr()).is_none().then_some(())?;
    let caller = api.within_sys(c"last_traceback", &[c"tb_frame", c"f_back"])?;
    let has_caller = (api.is_true)(caller) != 0;
    (api.release)(Some(caller));
    (!has_caller).then_some(())?;
    let name = api.within_sys(c"last_type", &[c"__name__"])?;
    let text = (api.text)(name, 0);
    // SAFETY: a string, which `name` keeps alive.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy());
    let plain = text.map(|text| text.replace(|it: char| !it.is_alphanumeric(), "_"));
    (api.clear_error)();
    (api.release)(Some(name));
    plain
}
