//! Plain, pitched, managed and pinned memory, all of which ends with its context.

use gputrace_format::{Key, Kind, Location, Memory};

use super::call::{Block, Call};
use super::types::{CuResult, number};
use crate::recorder::Recorder;

#[inline(always)]
fn place_of(kind: Kind, recorder: &mut Recorder) -> Location {
    if kind == Kind::Pinned { Location::Host } else { recorder.current_place() }
}

#[inline(always)]
fn create(call: Call, kind: Kind, wanted: u64, made: impl FnOnce() -> (Key, u64)) -> CuResult {
    call.then_routine(
        #[inline(always)]
        |recorder| {
            let ((key, bytes), place) = (made(), place_of(kind, recorder));
            if bytes != 0 {
                recorder.allocate_in_context(Block { key, bytes, kind, place });
            }
        },
        |recorder| (wanted, place_of(kind, recorder)),
    )
}

pub fn allocate<T: Copy + Into<u64>>(call: Call, kind: Kind, out: *mut T, bytes: u64) -> CuResult {
    create(call, kind, bytes, || (Key::Pointer(number(out)), bytes))
}

pub fn allocate_pitched<T: Copy + Into<u64>>(
    call: Call,
    out: *mut T,
    pitch: *mut T,
    width: T,
    height: T,
) -> CuResult {
    let rows = |width: u64| width.saturating_mul(height.into());
    create(call, Kind::Pitched, rows(width.into()), || {
        (Key::Pointer(number(out)), rows(number(pitch)))
    })
}

pub fn register(call: Call, address: u64, bytes: u64) -> CuResult {
    create(call, Kind::Pinned, bytes, || (Key::Registered(address), bytes))
}

pub fn report_free<T: Copy + Into<u64>>(call: Call, free: *mut T, total: *mut T) -> CuResult {
    call.then(0, |recorder| {
        if !free.is_null() {
            let (place, origin) = (recorder.current_place(), recorder.origin());
            recorder.memory(Memory::Info {
                place,
                free: number(free),
                total: number(total),
                origin,
            });
        }
    })
}
