//! Arguments of the exported calls.

use crate::status::{Result, Status};

pub type Address = u64;
/// A stream, event, pool or graph. The runtime's handles are the driver's.
pub type Handle = u64;
pub type Ordinal = i32;
/// A pointer that only the driver follows.
pub type Passed = *mut std::ffi::c_void;

/// `cudaIpcMemHandle_t` and `cudaIpcEventHandle_t`.
#[repr(C)]
pub struct Ticket([u8; 64]);

/// A pointer that this library follows. Only a C caller can make one, and the API obliges it to
/// pass null or a pointer that is valid for the call. That is what makes the methods safe.
#[repr(transparent)]
pub struct Pointer<T>(*mut T);

impl<T> Pointer<T> {
    fn checked(&self) -> Result<*mut T> {
        if self.0.is_null() { Err(Status::INVALID_VALUE) } else { Ok(self.0) }
    }

    /// For a `void *` whose type another argument decides.
    pub fn cast<U>(self) -> Pointer<U> {
        Pointer(self.0.cast())
    }

    pub fn get(&self) -> Result<T> {
        // SAFETY: not null, so valid for the call; and all arguments are plain data.
        self.checked().map(|pointer| unsafe { pointer.read_unaligned() })
    }

    pub fn set(&self, value: T) -> Result {
        // SAFETY: not null, so valid for the call.
        self.checked().map(|pointer| unsafe { pointer.write_unaligned(value) })
    }

    /// For an optional out-parameter.
    pub fn offer(&self, value: T) {
        let _ = self.set(value);
    }
}

/// The handle of a `T` that this library made for a C caller. The API obliges the caller to pass
/// null or a handle that it has not destroyed.
#[repr(transparent)]
pub struct Object<T>(*mut T);

impl<T> Object<T> {
    pub fn create(out: Pointer<Self>, value: T) -> Result {
        out.checked()?;
        out.set(Self(Box::into_raw(Box::new(value))))
    }

    pub fn get(&self) -> Result<&T> {
        // SAFETY: null, or made by `create` and not yet destroyed.
        unsafe { self.0.as_ref() }.ok_or(Status::INVALID_VALUE)
    }

    pub fn destroy(self) -> Result {
        self.get()?;
        // SAFETY: made by `create`, and the caller gives it up.
        drop(unsafe { Box::from_raw(self.0) });
        Ok(())
    }
}
