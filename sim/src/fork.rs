//! What `fork` does to the driver.
//!
//! The handlers take none of the driver's locks: a tracer's own handlers may take its locks in any
//! order relative to ours. A child of an initialised process never touches them instead.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

static DRIVER_STARTED: AtomicBool = AtomicBool::new(false);
static DRIVER_INHERITED: AtomicBool = AtomicBool::new(false);
static FORKS: AtomicU32 = AtomicU32::new(0);
static POSTPONERS: AtomicU32 = AtomicU32::new(0);

/// Both waits are bounded, since the other side may be waiting for a lock that our caller holds.
const PATIENCE: Duration = Duration::from_millis(500);

pub fn watch() {
    extern "C" fn before() {
        FORKS.fetch_add(1, SeqCst);
        let start = Instant::now();
        while POSTPONERS.load(SeqCst) > 0 && start.elapsed() < PATIENCE {
            std::thread::yield_now();
        }
    }
    extern "C" fn in_parent() {
        FORKS.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        FORKS.store(0, SeqCst);
        POSTPONERS.store(0, SeqCst);
        DRIVER_INHERITED.store(DRIVER_STARTED.load(SeqCst), SeqCst);
    }
    // SAFETY: the handlers use only atomics and the clock, and this library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

pub fn note_driver_start() {
    DRIVER_STARTED.store(true, SeqCst);
}

/// Whether this process was forked from one that had called `cuInit`.
pub fn driver_is_inherited() -> bool {
    DRIVER_INHERITED.load(SeqCst)
}

/// Keeps other threads from forking while `work` has a descriptor that no child may inherit.
pub fn postponed<T>(work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    POSTPONERS.fetch_add(1, SeqCst);
    while FORKS.load(SeqCst) > 0 && start.elapsed() < PATIENCE {
        POSTPONERS.fetch_sub(1, SeqCst);
        std::thread::yield_now();
        POSTPONERS.fetch_add(1, SeqCst);
    }
    let result = work();
    POSTPONERS.fetch_sub(1, SeqCst);
    result
}
