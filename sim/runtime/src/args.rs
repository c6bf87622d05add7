//! Arguments of the exported calls.

use crate::status::{Result, Status};

pub type Address = u64;
/// A stream, event, pool or graph. The runtime's handles are the driver's.
pub type Handle = u64;
pub type Ordinal = i32;
/// A pointer that only the driver follows.
pub type Passed = *mut std::ffi::c_void;

/// A pointer that this library follows. Only a C caller can make one, and the API obliges it to
/// pass null or a pointer that is valid for the call. That is what makes the methods safe.
#[repr(transparent)]
pub struct Pointer<T>(*mut T);

impl<T> Pointer<T> {
    fn checked(&self) -> Result<*mut T> {
        if self.0.is_null() { Err(Status::INVALID_VALUE) } else { Ok(self.0) }
    }

    pub fn get(&self) -> Result<T> {
        // SAFETY: not null, so valid for the call; and all arguments are plain data.
        self.checked().map(|pointer| unsafe { pointer.read_unaligned() })
    }

    pub fn set(&self, value: T) -> Result {
        // SAFETY: not null, so valid for the call.
        self.checked().map(|pointer| unsafe { pointer.write_unaligned(value) })
    }
}
