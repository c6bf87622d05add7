//! What the runtime does unasked: it starts the driver, and gives each thread a primary context.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::args::{Handle, Ordinal};
use crate::status::{Result, Status};

/// The simulator's limit.
const MAX_DEVICES: usize = 16;

pub fn start_driver() -> Result {
    static STARTED: AtomicBool = AtomicBool::new(false);
    if !STARTED.load(Relaxed) {
        driver!(cuInit(0u32))?;
        STARTED.store(true, Relaxed);
    }
    Ok(())
}

/// Retained on first use, and kept for the life of the process.
pub fn primary(device: Ordinal) -> Result<Handle> {
    static RETAINED: [AtomicU64; MAX_DEVICES] = [const { AtomicU64::new(0) }; MAX_DEVICES];
    let slot = RETAINED.get(device as usize).ok_or(Status::INVALID_DEVICE)?;
    let mut context = slot.load(Relaxed);
    if context == 0 {
        driver!(cuDevicePrimaryCtxRetain(&raw mut context, device))?;
        slot.store(context, Relaxed);
    }
    Ok(context)
}

pub fn set_device(device: Ordinal) -> Result {
    let context = primary(device)?;
    driver!(cuCtxSetCurrent(context))
}

fn has_context() -> Result<bool> {
    let mut context: Handle = 0;
    driver!(cuCtxGetCurrent(&raw mut context)).map(|()| context != 0)
}

/// Asking creates no context.
pub fn device() -> Result<Ordinal> {
    let mut device = 0;
    if has_context()? {
        driver!(cuCtxGetDevice(&raw mut device))?;
    }
    Ok(device)
}

pub fn enter_context() -> Result {
    start_driver()?;
    if has_context()? { Ok(()) } else { set_device(0) }
}
