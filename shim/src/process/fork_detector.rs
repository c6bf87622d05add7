//! Tells a process from its forked child without a system call.

use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};

/// A flag that the kernel clears in a child, even after a raw `clone`, which runs no fork handler.
pub struct ForkDetector(Option<&'static AtomicBool>);

impl Default for ForkDetector {
    fn default() -> Self {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new page, which is never unmapped, and advice about it.
        let flag = unsafe {
            mmap_anonymous(ptr::null_mut(), 1, access, MapFlags::PRIVATE)
                .and_then(|page| madvise(page, 1, Advice::LinuxWipeOnFork).map(|()| page))
                .map(|page| AtomicBool::from_ptr(page.cast()))
        };
        Self(flag.ok().inspect(|flag| flag.store(true, Relaxed)))
    }
}

impl ForkDetector {
    /// False too on a kernel that cannot tell.
    #[inline]
    pub fn is_surely_unforked(&self) -> bool {
        self.0.is_some_and(|flag| flag.load(Relaxed))
    }
}
