//! A file that is mapped once, at its largest size, and grows beneath the mapping.
//!
//! No descriptor stays open, since programs close them all. The file grows by written zeros: a
//! full disk then fails a `write`, where a sparse file would raise SIGBUS.

use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

use rustix::fs::{OFlags, fstat};
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};
use rustix::process::{Resource, getrlimit};

use crate::file::File;
use crate::layout::{HEADER_BYTES, WORD};

/// A log grows by whole steps, and mappings are aligned to them on every page size.
pub const STEP: usize = 64 << 10;
pub const MAX_GROWTH: usize = 1 << 20;
/// Each time that a log has grown by this much, all of its pages leave the resident set.
const SWEEP: usize = 16 << 20;
pub const WRITING: OFlags = OFlags::APPEND.union(OFlags::NOFOLLOW);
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
    pub fn new(file: &File, length: usize) -> io::Result<Self> {
        if length.min(fstat(file)?.st_size as usize) < HEADER_BYTES {
            return Err(Errno::INVAL.into());
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let base = unsafe { mmap(ptr::null_mut(), length, access, MapFlags::SHARED, file, 0) }?;
        let mapping = Self { base: NonNull::new(base.cast()).ok_or(Errno::NOMEM)?, length };
        mapping.advise(0..length, Advice::LinuxDontDump);
        Ok(mapping)
    }

    /// # Safety
    /// `at` is a multiple of 8, the words are within the mapping and backed by the file, and `bytes` has
    /// not lent them out.
    #[inline]
    pub unsafe fn words<const COUNT: usize>(&self, at: usize) -> &[AtomicU64; COUNT] {
        // SAFETY: the caller's promise.
        unsafe { self.base.add(at).cast().as_ref() }
    }

    /// The word at that offset in the header.
    #[inline]
    pub fn header(&self, at: usize) -> &AtomicU64 {
        // SAFETY: `new` has checked that the file has a header, which is only used atomically.
        unsafe { &self.words::<{ HEADER_BYTES / WORD }>(0)[at / WORD] }
    }

    /// # Safety
    /// The bytes are within the file, past its header, and the caller's alone.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn bytes(&self, at: usize, length: usize) -> &mut [u8] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.base.add(at).as_ptr(), length) }
    }

    /// Call when the file has gained the bytes in `new`. Their pages are mapped in one call, which costs
    /// less than a fault for each. Those just before them leave our resident set, and stay in the file.
    /// Older pages go less often, since the ring's are in use and must be faulted in again. A thread that
    /// was paused in a record brings an old page back, and with it all of a large folio.
    pub fn move_on(&self, new: Range<usize>) {
        let is_sweep = new.start / SWEEP != new.end / SWEEP;
        let oldest = if is_sweep { 0 } else { new.start.saturating_sub(4 * MAX_GROWTH) };
        self.advise(oldest..new.start, Advice::LinuxDontNeed);
        self.advise(new, Advice::LinuxPopulateWrite);
    }

    fn advise(&self, bytes: Range<usize>, advice: Advice) {
        let (start, end) = (bytes.start / STEP * STEP, bytes.end.min(self.length));
        let address = self.base.as_ptr().wrapping_add(start);
        // SAFETY: the bytes are within the mapping, and our advice changes no byte of a shared one.
        let _ = unsafe { madvise(address.cast(), end.saturating_sub(start), advice) };
    }

    /// Has the processor fetch the bytes at `at`, which will soon be written. Any offset is harmless.
    #[inline]
    pub fn prefetch(&self, at: usize) {
        let address = self.base.as_ptr().wrapping_add(at);
        // SAFETY: the instruction is a hint, which neither faults nor changes memory.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(readonly, nostack));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(readonly, nostack));
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: our own mapping, and nothing borrows from it any more.
        let _ = unsafe { munmap(self.base.as_ptr().cast(), self.length) };
    }
}

pub fn open(path: &CStr, flags: OFlags) -> io::Result<File> {
    Ok(File::open(path, flags | WRITING)?)
}

/// Appends zeros until the file has `wanted` bytes, and returns its size. `allow` is asked before
/// each write. Threads and processes that race here each append, which is safe.
pub fn extend(
    file: &File,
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
