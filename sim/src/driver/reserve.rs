//! The memory that a pool, or a device's graphs, have taken from the card. It never fragments.

use super::addresses::Span;
use super::block::Block;
use crate::machine::{Charge, Usage};
use crate::status::{Result, Status, require};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

const CHUNK: u64 = 32 << 20;

/// A figure and the highest that it has been.
#[derive(Default)]
pub struct Gauge {
    pub now: Cell<u64>,
    pub high: Cell<u64>,
}

impl Gauge {
    fn set(&self, value: u64) {
        self.now.set(value);
        self.high.set(self.high.get().max(value));
    }

    pub fn reset_high(&self) {
        self.high.set(self.now.get());
    }
}

pub struct Reserve {
    pub reserved: Gauge,
    pub used: Gauge,
    /// Set once the pool is destroyed, and can no longer be trimmed.
    abandoned: Cell<bool>,
    unused: RefCell<Charge>,
    managed: bool,
    limit: u64,
}

impl Reserve {
    /// A `limit` of zero means none.
    pub fn new(empty: Charge, managed: bool, limit: u64) -> Rc<Self> {
        Rc::new(Self {
            reserved: Gauge::default(),
            used: Gauge::default(),
            abandoned: Cell::new(false),
            unused: RefCell::new(empty),
            managed,
            limit: if limit == 0 { u64::MAX } else { limit },
        })
    }

    pub fn take(self: &Rc<Self>, bytes: u64, home: Rc<Span>) -> Result<Rc<Block>> {
        let used = self.used.now.get() + bytes;
        require(used <= self.limit, Status::OUT_OF_MEMORY)?;
        let reserved = self.reserved.now.get().max(used.next_multiple_of(CHUNK));
        let part = if self.managed { Usage::managed(bytes) } else { Usage::allocated(bytes) };
        let charge = self.unused.borrow_mut().split(self.cached(reserved - used), part)?;
        self.reserved.set(reserved);
        self.used.set(used);
        Ok(Block::new(charge, bytes, home, Some(self.clone())))
    }

    pub fn give_back(&self, charge: &mut Charge, bytes: u64) {
        self.unused.borrow_mut().absorb(charge);
        self.used.set(self.used.now.get() - bytes);
        let is_done = self.abandoned.get() && self.used.now.get() == 0;
        if is_done || self.set_reserved(self.reserved.now.get()).is_err() {
            // An importer may still hold the bytes, and then the card may have no room for both.
            self.trim(0);
        }
    }

    pub fn abandon(&self) {
        self.abandoned.set(true);
        if self.used.now.get() == 0 {
            self.trim(0);
        }
    }

    pub fn grow_to(&self, bytes: u64) -> Result {
        self.set_reserved(self.reserved.now.get().max(bytes.next_multiple_of(CHUNK)))
    }

    pub fn trim(&self, keep: u64) {
        let keep = keep.clamp(self.used.now.get(), self.reserved.now.get());
        // Shrinking fits, unless `give_back` has just failed; the books then stay as they were.
        let _ = self.set_reserved(keep.next_multiple_of(CHUNK));
    }

    fn set_reserved(&self, reserved: u64) -> Result {
        self.unused.borrow_mut().resize(self.cached(reserved - self.used.now.get()))?;
        self.reserved.set(reserved);
        Ok(())
    }

    fn cached(&self, bytes: u64) -> Usage {
        Usage::cached(if self.managed { 0 } else { bytes })
    }
}
