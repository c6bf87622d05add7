//! A file that is mapped once, at its largest size, and grows beneath the mapping.
//!
//! No descriptor stays open, since programs close them all. The file grows by written zeros: a
//! full disk then fails a `write`, where a sparse file would raise SIGBUS.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

use rustix::fs::{Mode, OFlags, fstat};
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};
use rustix::process::{Resource, getrlimit};

/// A log grows by whole steps, and mappings are aligned to them on every page size.
pub const STEP: usize = 64 << 10;
pub const MAX_GROWTH: usize = 1 << 20;
static ZEROS: [u8; 4096] = [0; 4096];

pub struct Mapping {
    base: NonNull<u8>,
    pub length: usize,
}

// SAFETY: shared words of the mapping are only used atomically, and a body only by its claimant.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn new(file: &OwnedFd, length: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let base = unsafe { mmap(ptr::null_mut(), length, access, MapFlags::SHARED, file, 0) }?;
        let mapping = Self { base: NonNull::new(base.cast()).ok_or(Errno::NOMEM)?, length };
        mapping.advise(length, Advice::LinuxDontDump);
        Ok(mapping)
    }

    /// Callers pass aligned offsets within the file.
    #[inline]
    pub fn words<const COUNT: usize>(&self, at: usize) -> &[AtomicU64; COUNT] {
        // SAFETY: the caller's offset is backed by the file, and atomics may be shared.
        unsafe { self.base.add(at).cast().as_ref() }
    }

    #[inline]
    pub fn word(&self, at: usize) -> &AtomicU64 {
        &self.words::<1>(at)[0]
    }

    /// # Safety
    /// The bytes are within the file, and the caller's alone.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn bytes(&self, at: usize, length: usize) -> &mut [u8] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.base.add(at).as_ptr(), length) }
    }

    /// Takes the pages before `end` out of our resident set. Their contents stay in the file.
    pub fn let_go(&self, end: usize) {
        self.advise(end, Advice::LinuxDontNeed);
    }

    fn advise(&self, length: usize, advice: Advice) {
        // SAFETY: our advice changes no byte of a shared mapping.
        let _ = unsafe { madvise(self.base.as_ptr().cast(), length, advice) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: our own mapping, and nothing borrows from it any more.
        let _ = unsafe { munmap(self.base.as_ptr().cast(), self.length) };
    }
}

pub fn open(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::APPEND | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    Ok(rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR)?)
}

/// Appends zeros until the file has `wanted` bytes, and returns its size. `allow` is asked before
/// each write. Threads and processes that race here each append, which is safe.
pub fn extend(
    file: &OwnedFd,
    wanted: usize,
    allow: impl Fn(usize) -> io::Result<()>,
) -> io::Result<usize> {
    // A write at the size limit raises SIGXFSZ, which would end the program. The margin is for
    // other threads that are appending too.
    let allowed = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    let margin = if wanted > STEP { MAX_GROWTH } else { 0 };
    if (wanted + margin) as u64 > allowed {
        return Err(Errno::FBIG.into());
    }
    let page = &ZEROS[..wanted.min(ZEROS.len())];
    let step = [io::IoSlice::new(page); STEP / ZEROS.len()];
    let step = &step[..wanted.div_ceil(page.len()).min(step.len())];
    loop {
        let size = fstat(file)?.st_size as usize;
        if size >= wanted {
            return Ok(size);
        }
        allow(step.len() * page.len())?;
        if rustix::io::writev(file, step)? == 0 {
            return Err(Errno::NOSPC.into());
        }
    }
}
