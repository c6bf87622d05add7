//! Arrays, and the handles that sparse ones map.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use gputrace_format::{Binding, Key, Kind, Memory, Record, Target, Unseen};

use super::array_size::Shape;
use super::call::{Block, Call};
use super::types::{ArrayMapping, CuResult, number, read};

const MAP: u32 = 1;
const MIP_TAIL: u32 = 1;

pub fn create<D: Copy + Into<Shape>>(
    call: Call,
    out: *mut u64,
    descriptor: *const D,
    levels: u32,
) -> CuResult {
    let shape = || read(descriptor).map(Into::<Shape>::into);
    call.then_or(
        |recorder| {
            let Some(shape) = shape() else { return };
            let bytes = shape.bytes(levels).unwrap_or_else(|| {
                recorder
                    .process
                    .record(&Record::Unseen(Unseen::ArrayFormat { format: shape.format }));
                0
            });
            let (key, place) = (Key::Array(number(out)), recorder.current_place());
            recorder.allocate_in_context(Block { key, bytes, kind: Kind::Array, place });
        },
        |recorder| {
            (shape().and_then(|shape| shape.bytes(levels)).unwrap_or(0), recorder.current_place())
        },
    )
}

/// A region keeps its handle alive until that same region is unmapped or the array is destroyed.
pub fn map(call: Call, list: *const ArrayMapping, count: u32) -> CuResult {
    call.then(0, |recorder| {
        for mapping in (0..count as usize).filter_map(|index| read(list.wrapping_add(index))) {
            let [layer, _, region @ .., _, _] = mapping.subresource;
            let hasher = FixedState::default();
            let region = match mapping.subresource_type {
                MIP_TAIL => hasher.hash_one((layer, region)),
                _ => hasher.hash_one(mapping.subresource),
            };
            let binding =
                Binding { holder: Key::Array(mapping.array), offset: region >> 1, bytes: 1 };
            recorder.memory(Memory::Unbind { binding, device: None });
            if mapping.operation == MAP {
                recorder.memory(Memory::Bind { binding, target: Target::Handle(mapping.handle) });
            }
        }
    })
}
