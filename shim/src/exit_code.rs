//! Tells the log that the process is failing. A collector often cannot learn that, since a parent
//! reaps its child at once, and with the bare preload there is no collector.

use std::ffi::{c_int, c_void};
use std::fmt::Write;
use std::sync::Mutex;

use gputrace_format::{Record, Time};

use crate::process::Process;
use crate::recorder::{Inside, observe};

const LONGEST_MARK: usize = 32;

unsafe extern "C" {
    /// As `atexit`, and the handler is given the status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// The mark, with room for its text.
#[derive(Default)]
pub struct State(Mutex<Option<Record>>);

impl State {
    /// Call when memory is refused. `_exit` may run in a signal handler, so the room is made now.
    pub fn prepare(&self) {
        if let Ok(mut mark) = self.0.try_lock() {
            mark.get_or_insert_with(|| Record::Mark(String::with_capacity(LONGEST_MARK)));
        }
    }
}

pub fn register() {
    // SAFETY: the handler stays mapped, since the library cannot be unloaded.
    unsafe { on_exit(at_exit, std::ptr::null_mut()) };
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    if status & 0xff != 0
        && Process::existing().and_then(Process::existing_writer).is_some()
        && let Some(inside) = Inside::enter()
    {
        observe(&inside, |recorder| {
            recorder.process.exit_code.prepare();
            record_without_allocating(status);
        });
    }
}

/// It records nothing for a success, or before [`State::prepare`].
pub fn record_without_allocating(status: c_int) {
    if let code @ 1.. = status & 0xff
        && let Some(process) = Process::existing()
        && let Some(writer) = process.existing_writer()
        && let Ok(mut prepared) = process.exit_code.0.try_lock()
        && let Some(mark) = &mut *prepared
    {
        if let Record::Mark(text) = mark {
            text.clear();
            let _ = write!(text, r#"{{"mark":"exit","code":{code}}}"#);
        }
        writer.append_aside(Time::now(), mark);
    }
}
