//! Memory that crosses between processes. Exporter and importer record the same token, by which
//! the ledger counts the block once and knows who keeps it alive.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use gputrace_format::{Key, Kind, Memory, Target};

use super::call::{Block, Call};
use super::descriptors;
use super::types::{CuResult, ExternalMemory, Opaque, SharedHandle, number, read};
use crate::recorder::Recorder;

const FILE_DESCRIPTOR: u32 = 1;
const FABRIC: u32 = 8;

fn token_of(handle: *const SharedHandle) -> Option<u64> {
    read(handle).map(|handle| FixedState::default().hash_one(handle))
}

fn import(recorder: &mut Recorder, key: Key, token: Option<u64>, context: Option<u64>) {
    let origin = recorder.origin();
    recorder.memory(Memory::Import { key, token, context, origin });
}

pub fn export_pointer(call: Call, out: *const SharedHandle, address: u64) -> CuResult {
    call.then(0, |recorder| {
        if let Some(token) = token_of(out) {
            recorder.memory(Memory::Export {
                target: Target::Address(address),
                token,
                descriptor: None,
            });
        }
    })
}

pub fn open(call: Call, out: *mut u64, handle: &SharedHandle) -> CuResult {
    call.then(0, |recorder| {
        let context = recorder.loaded().driver.current_context();
        import(recorder, Key::Pointer(number(out)), token_of(handle), context);
    })
}

pub fn import_pointer(call: Call, out: *mut u64, handle: *const SharedHandle) -> CuResult {
    call.then(0, |recorder| import(recorder, Key::Pointer(number(out)), token_of(handle), None))
}

pub fn export_handle(call: Call, out: Opaque, handle: u64, handle_type: u32) -> CuResult {
    call.then(0, |recorder| {
        let descriptor =
            (handle_type == FILE_DESCRIPTOR).then(|| read(out as *const i32)).flatten();
        let token = match descriptor {
            Some(descriptor) => Some(descriptors::mark(recorder.process, descriptor)),
            None => (handle_type == FABRIC).then(|| token_of(out as *const SharedHandle)).flatten(),
        };
        if let Some(token) = token {
            recorder.memory(Memory::Export { target: Target::Handle(handle), token, descriptor });
        }
    })
}

pub fn import_handle(call: Call, out: *mut u64, shared: Opaque, handle_type: u32) -> CuResult {
    call.then(0, |recorder| {
        let token = match handle_type {
            FILE_DESCRIPTOR => descriptors::token_of(shared as i32),
            FABRIC => token_of(shared as *const SharedHandle),
            _ => None,
        };
        import(recorder, Key::Handle(number(out)), token, None);
    })
}

pub fn import_external(call: Call, out: *mut u64, description: *const ExternalMemory) -> CuResult {
    call.then(0, |recorder| {
        let bytes = read(description).map_or(0, |description| description.bytes);
        let (key, place) = (Key::External(number(out)), recorder.current_place());
        recorder.allocate_in_context(Block { key, bytes, kind: Kind::External, place });
    })
}
