//! An open file that never calls the C library.

use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{CWD, Mode, OFlags, openat};
use rustix::io::Result;

/// `OwnedFd` would be closed by the C library's `close`, which is a cancellation point and which
/// other preloads wrap. This is closed by a system call.
pub struct File(ManuallyDrop<OwnedFd>);

impl File {
    /// Takes a C string, since any other path may have to be copied to the heap.
    pub fn open(path: &CStr, flags: OFlags) -> Result<Self> {
        Self::open_from(CWD, path, flags)
    }

    /// A file in this folder.
    pub fn open_within(&self, name: &CStr, flags: OFlags) -> Result<Self> {
        Self::open_from(self.as_fd(), name, flags)
    }

    fn open_from(folder: BorrowedFd, path: &CStr, flags: OFlags) -> Result<Self> {
        let file = openat(folder, path, flags | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)?;
        Ok(Self(ManuallyDrop::new(file)))
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: we own the descriptor, and `ManuallyDrop` keeps it from being closed again.
        unsafe { rustix::io::close(self.0.as_raw_fd()) }
    }
}
