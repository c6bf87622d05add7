//! Pointer arguments of the exported calls.
//!
//! Only a C caller can make these values, and the API obliges it to pass null or a pointer that is
//! valid for the call. That is what makes their methods safe.

use crate::status::{Result, Status, valid};
use std::ffi::{CStr, c_char};

/// An out-parameter, or an array of them.
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// An argument passed by pointer, or an array of them.
#[repr(transparent)]
pub struct In<T>(*const T);

impl<T> Out<T> {
    pub fn address(&self) -> u64 {
        self.0 as u64
    }

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// For a `void *` whose type another argument decides.
    pub fn cast<U>(&self) -> Out<U> {
        Out(self.0.cast())
    }

    pub fn set(&self, value: T) -> Result {
        self.set_at(0, value)
    }

    pub fn set_at(&self, index: usize, value: T) -> Result {
        valid(!self.is_null())?;
        // SAFETY: the caller passed room for as many values as the call documents.
        unsafe { self.0.add(index).write_unaligned(value) };
        Ok(())
    }

    /// For an optional out-parameter.
    pub fn offer(&self, value: T) {
        let _ = self.set(value);
    }

    /// Checks the pointer first, so that a null one leaves nothing allocated.
    pub fn fill(&self, make: impl FnOnce() -> Result<T>) -> Result {
        valid(!self.is_null())?;
        self.set(make()?)
    }

    /// For a parameter that is read as well as written.
    pub fn get(&self) -> Result<T> {
        In(self.0).get()
    }
}

impl Out<u8> {
    /// Writes as much of `text` as fits in `room` bytes with its terminator.
    pub fn set_text(&self, text: &str, room: usize) -> Result {
        valid(room > 0)?;
        let mut bytes = text.bytes().take(room - 1).chain([0]).enumerate();
        bytes.try_for_each(|(index, byte)| self.set_at(index, byte))
    }
}

impl<T> In<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// For a `void *` whose type another argument decides.
    pub fn cast<U>(&self) -> In<U> {
        In(self.0.cast())
    }

    pub fn get(&self) -> Result<T> {
        self.at(0)
    }

    pub fn at(&self, index: usize) -> Result<T> {
        valid(!self.is_null())?;
        // SAFETY: the caller passed as many values as the call documents, all plain data.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    pub fn list(&self, count: usize) -> Result<Vec<T>> {
        (0..count).map(|index| self.at(index)).collect()
    }
}

impl In<c_char> {
    pub fn text(&self) -> Result<&str> {
        valid(!self.is_null())?;
        // SAFETY: the caller passed a terminated string, which outlives the call.
        let text = unsafe { CStr::from_ptr(self.0) };
        text.to_str().map_err(|_| Status::INVALID_VALUE)
    }
}
