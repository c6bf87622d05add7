//! Keeps the program's `errno` across work of our own.

/// Restores `errno` when dropped.
pub struct Preserved(libc::c_int);

impl Preserved {
    pub fn now() -> Self {
        // SAFETY: the C library gives each thread a valid location.
        Self(unsafe { *libc::__errno_location() })
    }
}

impl Drop for Preserved {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { *libc::__errno_location() = self.0 }
    }
}
