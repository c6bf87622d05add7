//! Virtual memory management: handles, and the mappings and bindings that keep their memory alive.

use gputrace_format::{Binding, Key, Kind, Location, Memory, Ordinal, Target};

use super::call::{Block, Call};
use super::types::{CuResult, Properties, number, read};

pub fn create(call: Call, out: *mut u64, bytes: u64, properties: *const Properties) -> CuResult {
    let place = || read(properties).map_or(Location::Unknown, Properties::place);
    call.then_or(
        |recorder| {
            let key = Key::Handle(number(out));
            recorder.allocate(Block { key, bytes, kind: Kind::Vmm, place: place() }, None, None);
        },
        |_| (bytes, place()),
    )
}

/// A multicast object or an endpoint, which has no memory but what is bound to it.
pub fn create_holder(call: Call, key: impl FnOnce() -> Key) -> CuResult {
    call.then(0, |recorder| {
        recorder.allocate(
            Block { key: key(), bytes: 0, kind: Kind::Multicast, place: Location::Unknown },
            None,
            None,
        );
    })
}

pub fn retain(call: Call, out: *mut u64, address: u64) -> CuResult {
    call.then(0, |recorder| recorder.memory(Memory::Retain { handle: number(out), address }))
}

pub fn map(call: Call, address: u64, bytes: u64, handle: u64) -> CuResult {
    call.then(0, |recorder| recorder.memory(Memory::Map { address, bytes, handle }))
}

pub fn unmap(call: Call, address: u64, bytes: u64) -> CuResult {
    call.ending(Memory::Unmap { address, bytes }, |_| true)
}

pub fn bind(call: Call, holder: Key, offset: u64, bytes: u64, target: Target) -> CuResult {
    call.then(0, |recorder| {
        recorder.memory(Memory::Bind { binding: Binding { holder, offset, bytes }, target })
    })
}

pub fn unbind(call: Call, holder: Key, device: u32, offset: u64, bytes: u64) -> CuResult {
    call.ending(
        Memory::Unbind {
            binding: Binding { holder, offset, bytes },
            device: Some(Ordinal(device)),
        },
        |_| true,
    )
}
