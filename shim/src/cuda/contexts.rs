//! Contexts: who made them, and when their end frees what was allocated in them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use gputrace_format::{Location, Memory, Ordinal, Overhead};

use super::call::Call;
use super::types::{CuResult, number};
use crate::recorder::Recorder;

/// The device of each green context, which holds a reference to that device's primary one.
#[derive(Default)]
pub struct Green(Mutex<BTreeMap<u64, u32>>);

fn begin(call: &Call, device: u32, effect: impl FnOnce(&mut Recorder)) -> CuResult {
    call.then_or(effect, |_| (0, Location::Device(Ordinal(device))))
}

fn record(recorder: &mut Recorder, handle: u64, device: u32, primary: bool) {
    let origin = recorder.origin();
    recorder.memory(Memory::Context { handle, device: Ordinal(device), primary, origin });
}

pub fn create(call: Call, out: *mut u64, device: u32) -> CuResult {
    begin(&call, device, |recorder| record(recorder, number(out), device, false))
}

/// The ledger takes only the first retain for a beginning.
pub fn retain_primary(call: Call, out: *mut u64, device: u32) -> CuResult {
    begin(&call, device, |recorder| record(recorder, number(out), device, true))
}

pub fn destroy(call: Call, handle: u64) -> CuResult {
    call.ending(Memory::ContextEnd { handle }, |_| true)
}

/// It works on the current context, which is current no more if that was its last reference.
pub fn detach(call: Call, handle: u64) -> CuResult {
    call.ending(Memory::ContextEnd { handle }, |recorder| {
        recorder.loaded().driver.current_context() != Some(handle)
    })
}

/// The runtime can retain the context in ways that we do not see, so we ask and do not count.
pub fn release_primary(call: Call, device: u32) -> CuResult {
    let end = Memory::PrimaryContextEnd { device: Ordinal(device) };
    call.ending(end, |recorder| recorder.loaded().driver.primary_is_active(device) == Some(false))
}

pub fn reset_primary(call: Call, device: u32) -> CuResult {
    call.ending(Memory::PrimaryContextEnd { device: Ordinal(device) }, |_| true)
}

pub fn create_green(call: Call, out: *mut u64, device: u32) -> CuResult {
    begin(&call, device, |recorder| {
        if let Ok(mut green) = recorder.process.cuda.green_contexts.0.lock() {
            green.insert(number(out), device);
        }
        record(recorder, 0, device, true);
        let (place, origin) = (Location::Device(Ordinal(device)), recorder.origin());
        recorder.memory(Memory::Overhead { cause: Overhead::GreenContext, place, origin });
    })
}

pub fn destroy_green(call: Call, handle: u64) -> CuResult {
    match call
        .observe(|recorder| recorder.process.cuda.green_contexts.0.lock().ok()?.remove(&handle))
        .flatten()
    {
        Some(device) => release_primary(call, device),
        None => call.then(0, |_| ()),
    }
}
