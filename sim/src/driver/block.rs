//! Physical memory: a charge on the books, and its contents.

use super::addresses::Span;
use super::reserve::Reserve;
use super::{Address, Driver, Width};
use crate::machine::{Charge, Hold, Place, Usage};
use crate::status::Result;
use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

/// Writes are tracked in pieces of this size, so that an export copies only what was written.
const PIECE: u64 = 64 << 10;

pub struct Block {
    pub bytes: u64,
    pub place: Place,
    pub managed: bool,
    charge: RefCell<Charge>,
    /// The pool that gets the bytes back.
    pub reserve: Option<Rc<Reserve>>,
    /// Holds the contents, unless the block is shared.
    home: Rc<Span>,
    written: RefCell<BTreeSet<u64>>,
    hold: OnceCell<Hold>,
}

impl Block {
    pub fn new(
        charge: Charge,
        bytes: u64,
        home: Rc<Span>,
        reserve: Option<Rc<Reserve>>,
    ) -> Rc<Self> {
        Rc::new(Self {
            bytes,
            place: charge.place(),
            managed: charge.usage().managed > 0,
            charge: RefCell::new(charge),
            reserve,
            home,
            written: RefCell::default(),
            hold: OnceCell::new(),
        })
    }

    pub fn address(&self) -> Address {
        self.home.start
    }

    /// Whether the program can use the addresses itself, so that the contents must stay there.
    pub fn is_host_accessible(&self) -> bool {
        self.managed || self.place == Place::Host
    }

    pub fn contents(&self) -> Address {
        self.hold.get().map_or(self.home.start, Hold::contents)
    }

    pub fn note_write(&self, offset: u64, bytes: u64) {
        self.written.borrow_mut().extend(offset / PIECE..(offset + bytes).div_ceil(PIECE));
    }

    pub fn hold(&self) -> Option<&Hold> {
        self.hold.get()
    }

    /// Makes the block one that other processes can hold.
    pub fn share(&self, kind: u64) -> Result<&Hold> {
        if let Some(hold) = self.hold.get() {
            return Ok(hold);
        }
        let hold = Hold::export(&mut self.charge.borrow_mut(), self.bytes, kind)?;
        for offset in self.written.borrow().iter().map(|piece| piece * PIECE) {
            let (from, to) = (self.home.start + offset, hold.contents() + offset);
            let bytes = PIECE.min(self.bytes - offset) as usize;
            // SAFETY: both are mappings of ours that cover the whole block.
            unsafe { std::ptr::copy(from as *const u8, to as *mut u8, bytes) };
        }
        Ok(self.hold.get_or_init(|| hold))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let touched = self.is_host_accessible() || !self.written.get_mut().is_empty();
        if touched && self.bytes >= 16 * PIECE {
            // SAFETY: a span of this size is whole pages, and freed memory has no contents.
            unsafe {
                libc::madvise(self.home.start as _, self.bytes as usize, libc::MADV_DONTNEED)
            };
        }
        // The share goes first, so that the pool has room to take its bytes back.
        self.hold.take();
        if let Some(reserve) = &self.reserve {
            reserve.give_back(self.charge.get_mut(), self.bytes);
        }
    }
}

impl Driver {
    pub(super) fn new_block(
        &mut self,
        place: Place,
        usage: Usage,
        width: Width,
    ) -> Result<Rc<Block>> {
        let charge = self.account.charge(place, usage)?;
        let home = self.addresses.take(usage.allocated, width)?;
        Ok(Block::new(charge, usage.allocated, home, None))
    }

    /// A block that is on somebody else's books, or on nobody's.
    pub(super) fn foreign_block(&mut self, place: Place, bytes: u64) -> Result<Rc<Block>> {
        let home = self.addresses.take(bytes, Width::Bits64)?;
        Ok(Block::new(self.account.empty_charge(place), bytes, home, None))
    }

    pub(super) fn imported_block(&mut self, hold: Hold) -> Result<Rc<Block>> {
        let block = self.foreign_block(hold.share.place(), hold.share.bytes)?;
        block.hold.get_or_init(|| hold);
        Ok(block)
    }
}
