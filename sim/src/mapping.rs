//! An owned memory mapping.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

pub struct Mapping {
    start: u64,
    bytes: u64,
}

impl Mapping {
    /// Zeroed memory that costs nothing until it is written. The kernel takes `hint` if it is free.
    pub fn anonymous(hint: u64, bytes: u64) -> io::Result<Self> {
        Self::new(hint, bytes, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)
    }

    pub fn of_file(file: &File, bytes: u64) -> io::Result<Self> {
        Self::new(0, bytes, libc::MAP_SHARED, file.as_raw_fd())
    }

    fn new(hint: u64, bytes: u64, flags: i32, descriptor: i32) -> io::Result<Self> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, flags | libc::MAP_NORESERVE);
        // SAFETY: without MAP_FIXED, no existing mapping is replaced.
        let start = unsafe { libc::mmap(hint as _, bytes as usize, access, flags, descriptor, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let mapping = Self { start: start as u64, bytes };
        // A crashing program would otherwise write a core file of the card's size.
        mapping.advise(libc::MADV_DONTDUMP);
        Ok(mapping)
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn keep_from_children(&self) {
        self.advise(libc::MADV_DONTFORK);
    }

    fn advise(&self, advice: i32) {
        // SAFETY: the range is ours, and neither advice that we give changes its contents.
        unsafe { libc::madvise(self.start as _, self.bytes as usize, advice) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and its users do not outlive us.
        unsafe { libc::munmap(self.start as _, self.bytes as usize) };
    }
}
