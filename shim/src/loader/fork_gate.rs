//! Keeps forks and visits to the loader's list apart.
//!
//! glibc does not reset the list's lock in a forked child, whose next `dlopen` would then hang.
//! Every wait is bounded, since a signal handler may fork in the middle of a visit.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use gputrace_format::Time;
use rustix::thread::{Timespec, nanosleep};

static VISITORS: AtomicU32 = AtomicU32::new(0);
static FORKS: AtomicU32 = AtomicU32::new(0);
thread_local! {
    /// Other libraries' fork handlers run on the forking thread, and may call into us.
    static FORKING: Cell<bool> = const { Cell::new(false) };
}

/// False if a second went by first.
fn wait_for_none(count: &AtomicU32) -> bool {
    let began = Time::now();
    while count.load(SeqCst) != 0 {
        if Time::now().since(began).as_secs() >= 1 {
            return false;
        }
        let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: 20_000 });
    }
    true
}

pub fn enter() {
    let mut patient = true;
    loop {
        VISITORS.fetch_add(1, SeqCst);
        if FORKS.load(SeqCst) == 0 || FORKING.get() || !patient {
            return;
        }
        leave();
        patient = wait_for_none(&FORKS);
    }
}

pub fn leave() {
    VISITORS.fetch_sub(1, SeqCst);
}

pub extern "C" fn before_fork() {
    FORKING.set(true);
    FORKS.fetch_add(1, SeqCst);
    wait_for_none(&VISITORS);
}

pub extern "C" fn after_fork_in_parent() {
    FORKS.fetch_sub(1, SeqCst);
    FORKING.set(false);
}

pub fn after_fork_in_child() {
    FORKS.store(0, SeqCst);
    VISITORS.store(0, SeqCst);
    FORKING.set(false);
}
