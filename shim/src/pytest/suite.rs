//! Marks where a suite begins and where its last test has run. A log that has the first mark and
//! lacks the second is that of a runner that was killed, even if no test was open then.

use std::env::var_os;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gputrace_format::{Record, Time, Writer, procfs};

use super::VERSION_VARIABLE;
use crate::process::{Process, lineage, settings};

const START: &str = r#"{"mark":"suite_start"}"#;
const PART: &str = r#"{"mark":"suite_part"}"#;
const END: &str = r#"{"mark":"suite_end"}"#;

#[derive(Default)]
pub struct Suite {
    is_open: AtomicBool,
}

impl Suite {
    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    /// Call for a new log. The suite may have begun before there was a reason to make one.
    pub fn introduce_to(&self, writer: &Writer) {
        if self.is_open() {
            writer.append(Time::now(), &Record::Mark(START.to_owned()));
        }
    }
}

pub fn begin(process: &Process) {
    mark_if_run_exists(process, START);
    process.runner.suite.is_open.store(true, Relaxed);
}

/// Call as a test begins. The workers of xdist and the children of pytest-forked never enter pytest's
/// `main`, nor does the `main` of a pytest before 8.2 give a sign.
pub fn begin_if_unseen(process: &Process) {
    if process.runner.suite.is_open() {
        return;
    }
    let is_fork = procfs::own_stat().is_none_or(|stat| stat.is_fork);
    // The process that hands out the tests may have no log yet, so ours says that its end is due.
    if (is_fork || var_os("PYTEST_XDIST_WORKER").is_some())
        && var_os(VERSION_VARIABLE).is_some()
        && !lineage::current().is_root()
    {
        process.record(&Record::Mark(PART.to_owned()));
    }
    // A fork runs its test and exits, and never returns to the session's code.
    if !is_fork {
        begin(process);
    }
}

pub fn end(process: &Process) {
    if process.runner.suite.is_open.swap(false, Relaxed) {
        mark_if_run_exists(process, END);
    }
}

/// `pytest --collect-only` and the like must not make a run of their own.
fn mark_if_run_exists(process: &Process, mark: &str) {
    if process.existing_writer().is_some() || settings::get().directory.exists() {
        process.record(&Record::Mark(mark.to_owned()));
    }
}
