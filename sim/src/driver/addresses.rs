//! Hands out addresses that are backed by untouched host memory.
//!
//! Sizes are rounded to a power of two, which wastes only address space. A freed range is the next
//! one given out in its class, so that allocating and freeing make no system call.

use super::Address;
use crate::mapping::Mapping;
use crate::status::{Result, Status};
use std::cell::RefCell;
use std::rc::Rc;

const SMALLEST: u64 = 512;
const LARGEST: u64 = 1 << 44;
const SLAB: u64 = 2 << 20;
/// Above the heap of a program that is not position-independent.
const LOW_ADDRESSES: std::ops::Range<u64> = 0x5000_0000..1 << 32;

/// How many bits the caller has for an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Bits32,
    Bits64,
}

type FreeList = Rc<RefCell<Vec<Address>>>;

#[derive(Default)]
pub struct Addresses {
    free: [Vec<FreeList>; 2],
    slabs: Vec<Mapping>,
}

/// A range of addresses, ours until it is dropped.
pub struct Span {
    pub start: Address,
    class: FreeList,
}

impl Addresses {
    pub fn take(&mut self, bytes: u64, width: Width) -> Result<Rc<Span>> {
        if bytes > LARGEST {
            return Err(Status::OUT_OF_MEMORY);
        }
        let size = bytes.max(SMALLEST).next_power_of_two();
        let (classes, index) = (&mut self.free[width as usize], size.ilog2() as usize);
        classes.resize_with(classes.len().max(index + 1), FreeList::default);
        let class = classes[index].clone();
        if class.borrow().is_empty() {
            let slab = map_slab(size.max(SLAB) + SLAB, width)?;
            let first = slab.start().next_multiple_of(SLAB);
            let starts = (0..(SLAB / size).max(1)).rev().map(|index| first + index * size);
            class.borrow_mut().extend(starts);
            self.slabs.push(slab);
        }
        let start = class.borrow_mut().pop().ok_or(Status::OUT_OF_MEMORY)?;
        Ok(Rc::new(Span { start, class }))
    }
}

fn map_slab(bytes: u64, width: Width) -> Result<Mapping> {
    let slab = match width {
        Width::Bits64 => Mapping::anonymous(0, bytes).ok(),
        Width::Bits32 => (LOW_ADDRESSES.step_by(SLAB as usize))
            .filter_map(|hint| Mapping::anonymous(hint, bytes).ok())
            .find(|slab| slab.start() + bytes <= LOW_ADDRESSES.end),
    };
    slab.ok_or(Status::OUT_OF_MEMORY)
}

impl Drop for Span {
    fn drop(&mut self) {
        self.class.borrow_mut().push(self.start);
    }
}
