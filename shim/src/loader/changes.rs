//! A sign that the loaded objects may have changed, which takes no lock to read.
//!
//! Only the loader knows, and asking it takes its lock. But an object goes by `dlclose`, and a new
//! one is reached by `dlsym` or shows on a stack that we have not seen.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// The low half counts the unloads that are under way.
static STAMP: AtomicU64 = AtomicU64::new(STEP);
const STEP: u64 = 1 << 32;

/// Never zero. `None` in the middle of an unload.
#[inline]
pub fn stamp() -> Option<u64> {
    Some(STAMP.load(SeqCst)).filter(|stamp| stamp.is_multiple_of(STEP) && *stamp != 0)
}

pub fn suspect() {
    STAMP.fetch_add(STEP, SeqCst);
}

pub fn while_unloading<T>(unload: impl FnOnce() -> T) -> T {
    STAMP.fetch_add(1, SeqCst);
    let result = unload();
    STAMP.fetch_add(STEP - 1, SeqCst);
    result
}
