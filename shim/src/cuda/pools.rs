//! Stream-ordered allocations, and what their pools keep from the card.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gputrace_format::{Key, Kind, Location, Memory, PoolId};

use super::call::{Block, Call};
use super::graphs;
use super::types::{CuResult, Opaque, SUCCESS, number};
use crate::process::Process;
use crate::recorder::Recorder;

const PER_THREAD_STREAM: Opaque = 2;

/// The pools that have been used. The driver does not say when one grows or shrinks, so we ask
/// after each call that could do it.
#[derive(Default)]
pub struct Watched {
    any: AtomicBool,
    /// Held while asking, so that no pool is destroyed meanwhile and the answers stay in order.
    pools: Mutex<Vec<Pool>>,
}

struct Pool {
    id: PoolId,
    place: Location,
    reserved: u64,
}

pub fn watch(recorder: &Recorder, id: PoolId, place: Location) {
    let watched = &recorder.process.cuda.pools;
    if let Ok(mut pools) = watched.pools.lock()
        && !pools.iter().any(|pool| pool.id == id)
    {
        pools.push(Pool { id, place, reserved: 0 });
        watched.any.store(true, Relaxed);
    }
}

pub fn record_reserves(recorder: &mut Recorder) {
    let watched = &recorder.process.cuda.pools;
    if !watched.any.load(Relaxed) {
        return;
    }
    let driver = recorder.loaded().driver;
    let Ok(mut pools) = watched.pools.lock() else { return };
    for pool in pools.iter_mut() {
        let reserved = match pool.id {
            PoolId::Handle(handle) => driver.pool_reserve(handle),
            PoolId::Graphs(device) => driver.graph_reserve(device),
        };
        if let Some(reserved) = reserved.filter(|reserved| *reserved != pool.reserved) {
            pool.reserved = reserved;
            recorder.memory(Memory::Reserve {
                pool: pool.id,
                place: pool.place,
                bytes: Some(reserved),
            });
        }
    }
}

/// Whatever the outcome: a failed allocation may have made pools give memory back.
fn then_reserves(call: &Call, result: CuResult) -> CuResult {
    if Process::running().is_some_and(|process| process.cuda.pools.any.load(Relaxed)) {
        call.observe(record_reserves);
    }
    result
}

pub fn may_shrink(call: Call) -> CuResult {
    then_reserves(&call, (call.real)())
}

/// The legacy stream is never captured, and must not be asked about while another is.
fn is_captured(call: &Call, recorder: &mut Recorder, stream: Opaque) -> bool {
    match stream {
        0 if call.hook.is_per_thread() => recorder.loaded().driver.is_capturing(PER_THREAD_STREAM),
        0 | 1 => false,
        _ => recorder.loaded().driver.is_capturing(stream),
    }
}

pub fn allocate(call: Call, out: *mut u64, bytes: u64, stream: Opaque) -> CuResult {
    let mut was_captured = false;
    let result = call.then(bytes, |recorder| {
        let address = number(out);
        if address == 0 || bytes == 0 {
            return;
        }
        was_captured = is_captured(&call, recorder, stream);
        if was_captured {
            return graphs::remember_site(recorder, address);
        }
        let pointer = recorder.loaded().driver.pooled_pointer(address);
        let place =
            pointer.as_ref().map_or_else(|| recorder.current_place(), |pointer| pointer.place);
        let kind = if pointer.as_ref().is_some_and(|pointer| pointer.is_managed) {
            Kind::Managed
        } else {
            Kind::Async
        };
        let pool = pointer.and_then(|pointer| pointer.pool).map(PoolId::Handle);
        recorder.allocate(Block { key: Key::Pointer(address), bytes, kind, place }, None, pool);
        pool.into_iter().for_each(|pool| watch(recorder, pool, place));
    });
    if was_captured { result } else { then_reserves(&call, result) }
}

/// `cuMemFree` takes pointers from pools and graphs too.
pub fn free(call: Call, address: u64) -> CuResult {
    then_reserves(&call, call.release(Key::Pointer(address)))
}

/// A captured free happens when its graph is launched.
pub fn free_in_order(call: Call, address: u64, stream: Opaque) -> CuResult {
    let release = Memory::Release { key: Key::Pointer(address) };
    let mut has_freed = false;
    let result = call.ending(release, |recorder| {
        has_freed = !is_captured(&call, recorder, stream);
        has_freed
    });
    if has_freed { then_reserves(&call, result) } else { result }
}

pub fn destroy(call: Call, handle: u64) -> CuResult {
    let id = PoolId::Handle(handle);
    let removed = call.observe(|recorder| {
        // The last chance to ask: another thread's synchronization may have just shrunk it.
        record_reserves(recorder);
        let mut pools = recorder.process.cuda.pools.pools.lock().ok()?;
        pools.extract_if(.., |pool| pool.id == id).next()
    });
    let Some(pool) = removed.flatten() else { return call.then(0, |_| ()) };
    let result =
        call.ending(Memory::Reserve { pool: id, place: pool.place, bytes: None }, |_| true);
    if result != SUCCESS {
        call.observe(|recorder| {
            recorder.process.cuda.pools.pools.lock().map(|mut pools| pools.push(pool)).ok()
        });
    }
    result
}
