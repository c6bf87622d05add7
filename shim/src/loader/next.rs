//! The definition that one of our exports hides.

use std::ffi::CStr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::{changes, visit};

pub struct Next {
    pub name: &'static CStr,
    address: AtomicUsize,
    /// The loader's stamp before `address` was found.
    stamp: AtomicU64,
}

impl Next {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0), stamp: AtomicU64::new(0) }
    }

    /// For the C library's functions, which never go away.
    pub fn permanent(&self) -> usize {
        match self.address.load(Acquire) {
            // The C library follows us whenever its functions come to us.
            0 => self.find().unwrap_or(0),
            address => address,
        }
    }

    /// What an earlier search found. It never searches, so it takes no lock even if there is none.
    pub fn is_found(&self) -> bool {
        self.address.load(Acquire) != 0
    }

    /// For the driver's, which may be absent, or be unloaded and come back elsewhere.
    #[inline]
    pub fn current(&self) -> Option<usize> {
        let stamp = changes::stamp();
        if Some(self.stamp.load(Acquire)) == stamp
            && let address @ 1.. = self.address.load(Acquire)
        {
            return Some(address);
        }
        self.find_anew(stamp)
    }

    #[cold]
    fn find_anew(&self, stamp: Option<u64>) -> Option<usize> {
        let (before, found) = (self.address.load(Acquire), self.find());
        self.stamp.store(stamp.unwrap_or(0), Release);
        // A library that is linked with the driver has brought it in, with no `dlsym`.
        if found.unwrap_or(0) != before {
            changes::suspect();
        }
        found
    }

    /// Unlike `RTLD_NEXT`, this also sees libraries that were loaded `RTLD_LOCAL`.
    fn find(&self) -> Option<usize> {
        let mut past_us = false;
        let found = visit(|object| {
            let found = if past_us { object.function(self.name) } else { None };
            past_us |= object.is_ours();
            found
        });
        self.address.store(found.unwrap_or(0), Release);
        found
    }
}

/// Whether `address` lies in this library.
pub fn is_ours(address: usize) -> bool {
    visit(|object| object.is_ours().then(|| object.contains(address as u64))) == Some(true)
}
