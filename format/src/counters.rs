//! The numbers that a run's processes on one machine share. Nobody waits on them.

use std::io;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rustix::fs::OFlags;
use rustix::path::Arg;

use crate::caps;
use crate::layout::HEADER_BYTES;
use crate::mapping::{Mapping, extend, open};
use crate::run_directory::{COUNTERS_EXTENSION, of_boot};

/// How many instants there have been at which all that is held must be known.
const MOMENTS_AT: usize = 0;
/// The size of the run's logs.
const SIZE_AT: usize = 8;
/// Not zero once a collector wants long logs to go on in parts, which it can delete.
const PARTS_AT: usize = 16;
const UNUSED_AT: usize = 56;

pub struct Counters {
    mapping: Mapping,
    cap: u64,
}

impl Counters {
    /// Each boot has its own, since a mapping is not shared over a network.
    pub fn open(directory: &Path, boot_id: &str, cap: u64) -> io::Result<Self> {
        let name = of_boot(boot_id, COUNTERS_EXTENSION);
        let file = open(&directory.join(name).into_c_str()?, OFlags::CREATE | OFlags::RDWR)?;
        extend(&file, HEADER_BYTES, |_| Ok(()))?;
        Ok(Self { mapping: Mapping::new(&file, HEADER_BYTES)?, cap })
    }

    #[inline]
    pub fn moments(&self) -> u64 {
        self.mapping.header(MOMENTS_AT).load(SeqCst)
    }

    pub fn add_moment(&self) {
        self.mapping.header(MOMENTS_AT).fetch_add(1, SeqCst);
    }

    /// Whether the run has used more than that many sixteenths of its cap.
    #[inline]
    pub fn is_past(&self, sixteenths: u64) -> bool {
        self.mapping.header(SIZE_AT).load(Relaxed) > self.cap / 16 * sixteenths
    }

    pub fn size(&self) -> u64 {
        self.mapping.header(SIZE_AT).load(Relaxed)
    }

    /// Counts `bytes` against the cap, unless they would pass it.
    pub fn take(&self, bytes: usize) -> bool {
        let within = |size: u64| size.checked_add(bytes as u64).filter(|size| *size <= self.cap);
        self.mapping.header(SIZE_AT).fetch_update(Relaxed, Relaxed, within).is_ok()
    }

    pub fn give_back(&self, bytes: usize) {
        let less = |size: u64| Some(size.saturating_sub(bytes as u64));
        let _ = self.mapping.header(SIZE_AT).fetch_update(Relaxed, Relaxed, less);
    }

    pub fn ask_for_parts(&self) {
        self.mapping.header(PARTS_AT).store(1, Relaxed);
    }

    pub fn wants_parts(&self) -> bool {
        self.mapping.header(PARTS_AT).load(Relaxed) != 0
    }

    /// Always zero.
    pub fn unused_word(&self) -> &AtomicU64 {
        self.mapping.header(UNUSED_AT)
    }

    /// Why `take` has refused, for the user.
    pub fn explain_refusal(&self) -> String {
        format!("the run has filled its {} MiB ({})", self.cap >> 20, caps::RUN.variable)
    }
}
