//! The process's one driver, and the lock around it.

use super::Driver;
use crate::machine::{Account, Machine};
use crate::status::{Result, Status, require, valid};
use crate::{card, config, fork};
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Never dropped, so that exit handlers can still use it.
static DRIVER: Mutex<Shared> = Mutex::new(Shared(None));

struct Shared(Option<Box<Driver>>);

// SAFETY: the driver's `Rc`s and cells are reachable only through it, and so only under the mutex.
unsafe impl Send for Shared {}

fn lock() -> Result<MutexGuard<'static, Shared>> {
    // In a forked child the mutex may belong to a thread that does not exist.
    require(!fork::driver_is_inherited(), Status::NOT_INITIALIZED)?;
    Ok(DRIVER.lock().unwrap_or_else(PoisonError::into_inner))
}

pub fn init(flags: u32) -> Result {
    valid(flags == 0)?;
    fork::note_driver_start();
    let mut shared = lock()?;
    if shared.0.is_none() {
        shared.0 = Some(start()?);
    }
    Ok(())
}

fn start() -> Result<Box<Driver>> {
    let explain = |problem: String| {
        let _ = writeln!(std::io::stderr(), "gputrace simulator: {problem}");
        Status::OPERATING_SYSTEM
    };
    require(!config::capacities().map_err(explain)?.is_empty(), Status::NO_DEVICE)?;
    let machine = Machine::from_environment().map_err(explain)?.ok_or(Status::NO_DEVICE)?;
    let list = std::env::var("CUDA_VISIBLE_DEVICES").ok();
    let cards = card::visible(machine.cards().len(), list.as_deref());
    let cards = cards.ok_or(Status::INVALID_DEVICE)?;
    require(!cards.is_empty(), Status::NO_DEVICE)?;
    Ok(Box::new(Driver::new(Account::open(machine)?, &cards)))
}

pub fn with_driver(per_thread_stream: bool, call: impl FnOnce(&mut Driver) -> Result) -> Result {
    let mut shared = lock()?;
    let driver = shared.0.as_mut().ok_or(Status::NOT_INITIALIZED)?;
    driver.per_thread_stream = per_thread_stream;
    let result = call(driver);
    let callback = driver.callback.take();
    drop(shared);
    if let Some(callback) = callback {
        callback();
    }
    result
}
