//! What the driver keeps for each thread. None of it has a destructor, so exit handlers still see
//! it.

use super::Handle;
use crate::status::{Result, Status, require};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const DEEPEST: usize = 64;

thread_local! {
    static CONTEXTS: [Cell<Handle>; DEEPEST] = const { [const { Cell::new(0) }; DEEPEST] };
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static SERIAL: Cell<u64> = const { Cell::new(0) };
    pub(super) static CAPTURE_MODE: Cell<u32> = const { Cell::new(0) };
}

pub(super) fn serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    if SERIAL.get() == 0 {
        SERIAL.set(NEXT.fetch_add(1, Relaxed));
    }
    SERIAL.get()
}

pub fn top_context() -> Option<Handle> {
    let top = DEPTH.get().checked_sub(1)?;
    Some(CONTEXTS.with(|stack| stack[top].get()))
}

pub(super) fn push_context(context: Handle) -> Result {
    let depth = DEPTH.get();
    require(depth < DEEPEST, Status::OUT_OF_MEMORY)?;
    CONTEXTS.with(|stack| stack[depth].set(context));
    DEPTH.set(depth + 1);
    Ok(())
}

pub fn pop_context() -> Option<Handle> {
    top_context().inspect(|_| DEPTH.set(DEPTH.get() - 1))
}
