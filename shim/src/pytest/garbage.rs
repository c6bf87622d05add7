//! Tells the log which frees happen within a collection of Python's garbage. Memory that outlived
//! its test only in a reference cycle is no leak, and memory that a later test frees by hand is one.
//!
//! CPython has no function that says whether it is collecting, and a callback of ours would show in
//! `gc.callbacks`. So we read its own flag. That flag's offset changes between releases, but it
//! always stands just before the pointers to the lists `gc.garbage` and `gc.callbacks`.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use gputrace_format::{Record, Time};

use super::api::Api;
use crate::process::Process;

/// The flag lies within this many words of the start of the interpreter's state, which is larger
/// in every release.
const SEARCHED_WORDS: usize = 2048;
const BEGUN: &str = r#"{"mark":"collecting","is_on":true}"#;
const ENDED: &str = r#"{"mark":"collecting","is_on":false}"#;

#[derive(Default)]
pub struct Collections {
    /// The flag's address, or zero outside a session: a later one may have a new interpreter.
    flag: AtomicUsize,
    is_initialized: OnceLock<extern "C" fn() -> c_int>,
    /// What the log was last told.
    was_collecting: AtomicBool,
}

impl Collections {
    /// Finds the flag, once the program has imported `gc`.
    ///
    /// # Safety
    /// The thread holds the GIL, in a CPython whose frames we can read.
    pub unsafe fn watch(&self) {
        let find = || {
            let api = Api::find()?;
            let lists = [api.global(c"gc", c"garbage")?, api.global(c"gc", c"callbacks")?];
            let state = (api.interpreter)() as *const usize;
            // SAFETY: the words lie within the state of the interpreter that is running.
            let word = |index: usize| unsafe { state.add(index).read_volatile() };
            let lists = lists.map(|list| list.as_ptr() as usize);
            let at = (1..SEARCHED_WORDS).find(|at| [word(*at), word(at + 1)] == lists)?;
            self.is_initialized.get_or_init(|| api.is_initialized);
            Some(state.wrapping_add(at - 1) as usize)
        };
        if self.flag.load(Relaxed) == 0 {
            self.flag.store(find().unwrap_or(0), Relaxed);
        }
    }

    pub fn stop(&self) {
        self.flag.store(0, Relaxed);
    }

    /// Call before a free is recorded.
    #[inline]
    pub fn note(&self, process: &Process) {
        let Some(is_initialized) = self.is_initialized.get() else { return };
        let flag = self.flag.load(Relaxed) as *const c_int;
        let is_alive = !flag.is_null() && is_initialized() != 0;
        // SAFETY: CPython frees the state only at the end of its shutdown, which has not begun.
        let is_collecting = is_alive && unsafe { flag.read_volatile() } == 1;
        if is_collecting != self.was_collecting.load(Relaxed) {
            self.tell(process, is_collecting);
        }
    }

    #[cold]
    fn tell(&self, process: &Process, is_collecting: bool) {
        self.was_collecting.store(is_collecting, Relaxed);
        let mark = Record::Mark(if is_collecting { BEGUN } else { ENDED }.to_owned());
        process.writer().inspect(|writer| writer.append_aside(Time::now(), &mark));
    }
}
