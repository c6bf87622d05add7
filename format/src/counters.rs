//! The two numbers that a run's processes on one machine share. Nobody waits on them.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rustix::fs::OFlags;

use crate::caps;
use crate::layout::hash;
use crate::mapping::{Mapping, extend, open};
use crate::run_directory::COUNTERS_EXTENSION;

const BYTES: usize = 64;
/// How many instants there have been at which all that is held must be known.
const MOMENTS_AT: usize = 0;
/// The size of the run's logs.
const SIZE_AT: usize = 8;

pub struct Counters {
    mapping: Mapping,
    cap: u64,
}

impl Counters {
    /// Each boot has its own, since a mapping is not shared over a network.
    pub fn open(directory: &Path, boot_id: &str, cap: u64) -> io::Result<Self> {
        let name = format!("{:08x}.{COUNTERS_EXTENSION}", hash(0, boot_id.as_bytes()) as u32);
        let file = open(&directory.join(name), OFlags::CREATE | OFlags::RDWR)?;
        extend(&file, BYTES, |_| Ok(()))?;
        Ok(Self { mapping: Mapping::new(&file, BYTES)?, cap })
    }

    #[inline]
    pub fn moments(&self) -> u64 {
        self.mapping.word(MOMENTS_AT).load(SeqCst)
    }

    pub fn add_moment(&self) {
        self.mapping.word(MOMENTS_AT).fetch_add(1, SeqCst);
    }

    /// Whether the run has used more than that many sixteenths of its cap.
    #[inline]
    pub fn is_past(&self, sixteenths: u64) -> bool {
        self.mapping.word(SIZE_AT).load(Relaxed) > self.cap / 16 * sixteenths
    }

    pub fn take(&self, bytes: usize) -> io::Result<()> {
        let within = |size: u64| size.checked_add(bytes as u64).filter(|size| *size <= self.cap);
        let taken = self.mapping.word(SIZE_AT).fetch_update(Relaxed, Relaxed, within);
        taken.map(drop).map_err(|_| {
            io::Error::other(format!(
                "the run has filled its {} MiB ({})",
                self.cap >> 20,
                caps::RUN.variable
            ))
        })
    }
}
