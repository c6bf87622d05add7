//! NVML's state between `nvmlInit` and `nvmlShutdown`. It takes no lock, so it survives `fork`.

use super::{DRIVER_NOT_LOADED, INSUFFICIENT_SIZE, INVALID_ARGUMENT, UNINITIALIZED};
use crate::args::Out;
use crate::card::Card;
use crate::machine::{Machine, Place};
use crate::status::{Result, require};
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::SeqCst};

static MACHINE: AtomicPtr<Machine> = AtomicPtr::new(std::ptr::null_mut());
static USERS: AtomicU32 = AtomicU32::new(0);

const FIRST_HANDLE: u64 = 0x5d00_0000_0000;

pub fn begin() -> Result {
    let new = Machine::from_environment().ok().flatten().ok_or(DRIVER_NOT_LOADED)?;
    if !machine().is_ok_and(|old| old.is_same(&new)) {
        // The old one is leaked, since another thread may still be reading it.
        MACHINE.store(Box::into_raw(Box::new(new)), SeqCst);
    }
    USERS.fetch_add(1, SeqCst);
    Ok(())
}

pub fn end() -> Result {
    let left = USERS.fetch_update(SeqCst, SeqCst, |users| users.checked_sub(1));
    require(left.is_ok(), UNINITIALIZED)
}

pub fn machine() -> Result<&'static Machine> {
    require(USERS.load(SeqCst) > 0, UNINITIALIZED)?;
    // SAFETY: the pointer is null or comes from a box that is never freed.
    unsafe { MACHINE.load(SeqCst).as_ref() }.ok_or(UNINITIALIZED)
}

/// The handle of the first card that is wanted.
pub fn find(wanted: impl Fn(Card) -> bool) -> Result<Option<u64>> {
    let card = machine()?.cards().into_iter().find(|&card| wanted(card));
    Ok(card.map(|card| FIRST_HANDLE + card.0 as u64))
}

pub fn card_of(handle: u64) -> Result<Card> {
    let index = handle.wrapping_sub(FIRST_HANDLE) as usize;
    machine()?.cards().get(index).copied().ok_or(INVALID_ARGUMENT)
}

/// Lists the living processes that have a context on the card.
pub fn list_processes<T: From<(u32, u64)>>(device: u64, count: Out<u32>, out: Out<T>) -> Result {
    let place = Place::Card(card_of(device)?);
    let room = count.get()? as usize;
    let tables = machine()?.swept();
    let running: Vec<_> = (tables.slots().filter(|&slot| tables.is_alive(slot)))
        .map(|slot| (tables.pid(slot), tables.usage(slot, place)))
        .filter(|(_, usage)| usage.contexts > 0)
        .collect();
    drop(tables);
    count.set(running.len() as u32)?;
    require(running.len() <= room, INSUFFICIENT_SIZE)?;
    let mut rows = running.into_iter().enumerate();
    rows.try_for_each(|(index, (pid, usage))| out.set_at(index, (pid, usage.resident()).into()))
}
