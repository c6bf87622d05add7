//! What runs when the library is loaded, at a fork and at exit.

use std::panic;

use gputrace_format::Record;

use crate::loader::fork_gate;
use crate::process::{Process, has_living_descendant, lineage, settings};
use crate::recorder::{Inside, observe};
use crate::{errno, exit_code, interpose, marks, pytest};

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = on_exit;

/// Other libraries' constructors may have called hooks already, so nothing relies on this having run.
extern "C" fn on_load() {
    let _errno = errno::Preserved::now();
    // This is our own copy of the standard library; a Rust program's hook is not touched.
    panic::set_hook(Box::new(|_| {}));
    let _ = panic::catch_unwind(|| {
        interpose::resolve();
        settings::get().export();
        interpose::follow::prepare();
        marks::notice_process_test();
        exit_code::register();
    });
    // SAFETY: the handlers stay mapped, since the library cannot be unloaded.
    unsafe {
        libc::pthread_atfork(
            Some(fork_gate::before_fork),
            Some(after_fork_in_parent),
            Some(after_fork_in_child),
        )
    };
}

extern "C" fn after_fork_in_parent() {
    fork_gate::after_fork_in_parent();
    Process::existing().inspect(|process| process.note_fork());
}

extern "C" fn after_fork_in_child() {
    fork_gate::after_fork_in_child();
    Process::after_fork_in_child();
    lineage::after_fork_in_child();
}

extern "C" fn on_exit() {
    if (Process::existing().and_then(Process::existing_writer).is_some() || is_outlived())
        && let Some(inside) = Inside::enter()
    {
        observe(&inside, |recorder| {
            recorder.process.record_title();
            pytest::notice_exit(recorder);
            recorder.process.record_survivors();
            recorder.process.record(&Record::Exit);
        });
    }
}

/// Whether this is a run's first process, and a descendant that has a log may still live.
fn is_outlived() -> bool {
    let _errno = errno::Preserved::now();
    lineage::current().is_root() && panic::catch_unwind(has_living_descendant).unwrap_or(false)
}
