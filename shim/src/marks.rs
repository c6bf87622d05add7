//! Boundaries from runners other than pytest, and from programs that tell us of their own.

use std::env::{args_os, var};
use std::ffi::{CStr, c_char, c_int};

use gputrace_format::{Boundary, Record, Time};

use crate::process::{Process, lineage};
use crate::recorder::{Inside, Recorder, observe};

/// Appends `text` for the analyzer to read. Returns a time after it, or zero if it was not recorded.
///
/// # Safety
/// `text` is a string.
#[unsafe(no_mangle)]
unsafe extern "C" fn gputrace_mark(text: *const c_char) -> u64 {
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(text) };
    let record = |inside| {
        observe(&inside, |recorder| {
            recorder.process.record_census();
            recorder.process.record(&Record::Mark(text.to_string_lossy().into_owned()));
            recorder.process.writer().filter(|writer| !writer.has_stopped()).map(|_| Time::now().0)
        })?
    };
    Inside::enter().and_then(record).unwrap_or(0)
}

/// For a mark of the library's own, outside any hook.
pub fn record(text: &str) {
    compose(|_| text.to_owned());
}

/// The same, for a mark that needs the caller's stack.
pub fn compose(text: impl FnOnce(&mut Recorder) -> String) {
    if let Some(inside) = Inside::enter() {
        observe(&inside, |recorder| {
            let mark = Record::Mark(text(recorder));
            recorder.process.record(&mark);
        });
    }
}

/// Records the caller's stack as the one that started that child. It makes no log for that.
#[unsafe(no_mangle)]
extern "C" fn gputrace_launched(child: u32) {
    if Process::existing().and_then(Process::existing_writer).is_some() {
        compose(|recorder| {
            let stack = recorder.origin().stack.0;
            format!(r#"{{"mark":"launch","child":{child},"stack":{stack}}}"#)
        });
    }
}

/// Whether this process has used the driver, so that asking a library of its memory starts nothing.
#[unsafe(no_mangle)]
extern "C" fn gputrace_has_driver() -> c_int {
    Process::existing().is_some_and(|process| process.cuda.has_driver()).into()
}

/// Whether no memory can have been left since the last call.
#[unsafe(no_mangle)]
extern "C" fn gputrace_left_nothing() -> c_int {
    let ask = |inside| observe(&inside, |recorder| recorder.process.has_left_nothing());
    Inside::enter().and_then(ask).unwrap_or(false).into()
}

/// cargo-nextest and CTest start a process for each test.
pub fn notice_process_test() {
    if let (Some(test), Some(inside)) = (process_test(), Inside::enter()) {
        observe(&inside, |recorder| {
            recorder.process.record_census();
            recorder.process.record(&Record::Boundary(Boundary::Process { test }));
        });
    }
}

fn process_test() -> Option<String> {
    let lineage = lineage::current();
    if lineage.parent_is("cargo-nextest") {
        Some(format!("{} {}", var("NEXTEST_BINARY_ID").ok()?, var("NEXTEST_TEST_NAME").ok()?))
    } else if lineage.parent_is("ctest") {
        // CTest does not tell a test its name.
        let words: Vec<_> = args_os().map(|word| word.to_string_lossy().into_owned()).collect();
        let (program, arguments) = words.split_first()?;
        let program = program.rsplit('/').next()?.to_owned();
        Some([&[program], arguments].concat().join(" "))
    } else {
        None
    }
}
