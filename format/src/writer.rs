//! Appends records to a mapped file, from any number of threads, with no lock.
//!
//! The whole limit is mapped once, and the file grows beneath the mapping, so nothing ever moves.
//! No descriptor stays open, since programs close them all. The file grows by written zeros: a
//! full disk then fails a `write`, where a sparse file would raise SIGBUS.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use rustix::fs::{Mode, OFlags, fstat};
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};
use rustix::process::{Resource, getrlimit};

use crate::layout::{
    CURSOR_AT, DROPPED_AT, HEADER_BYTES, MAGIC, MAX_BODY_WORDS, STOPPED_AT, State, Tag, VERSION,
    VERSION_AT, WORD,
};
use crate::run_directory::UNFINISHED_EXTENSION;
use crate::{Record, Time};

/// The file grows by whole steps, and mappings are aligned to them on every page size.
const STEP: usize = 64 << 10;
const MAX_GROWTH: usize = 1 << 20;
static ZEROS: [u8; 4096] = [0; 4096];

pub struct Writer {
    path: PathBuf,
    inode: u64,
    base: NonNull<u8>,
    limit: usize,
    /// How much of the mapping the file is known to back.
    backed: AtomicUsize,
}

// SAFETY: shared words of the mapping are only used atomically, and a body only by its claimant.
unsafe impl Send for Writer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Writer {}

impl Writer {
    /// Makes a log of at most `limit` bytes. It gets its name only once `first` is in it.
    pub fn create(path: &Path, limit: usize, first: &Record) -> io::Result<Self> {
        let unfinished = path.with_extension(UNFINISHED_EXTENSION);
        let mut writer = Self::map(unfinished, limit)?;
        writer.append(Time::now(), first);
        if writer.has_stopped() {
            return Err(Errno::FBIG.into());
        }
        rustix::fs::rename(&writer.path, path)?;
        writer.path = path.to_owned();
        Ok(writer)
    }

    fn map(path: PathBuf, limit: usize) -> io::Result<Self> {
        let flags = OFlags::CREATE | OFlags::TRUNC | OFlags::RDWR;
        let file = open(&path, flags)?;
        let backed = extend(&file, STEP)?;
        let inode = fstat(&file)?.st_ino;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let base = unsafe { mmap(ptr::null_mut(), limit, access, MapFlags::SHARED, &file, 0) }?;
        // SAFETY: advice about our own mapping. A core dump has no use for it.
        let _ = unsafe { madvise(base, limit, Advice::LinuxDontDump) };
        let base = NonNull::new(base.cast()).ok_or(Errno::NOMEM)?;
        let writer = Self { path, inode, base, limit, backed: AtomicUsize::new(backed) };
        writer.word(0).store(u64::from_le_bytes(MAGIC), Relaxed);
        writer.word(VERSION_AT).store(VERSION.into(), Relaxed);
        writer.word(CURSOR_AT).store(HEADER_BYTES as u64, Release);
        Ok(writer)
    }

    pub fn append(&self, time: Time, record: &Record) {
        if let Some(pending) = self.begin(time, record) {
            pending.commit();
        }
    }

    /// Gives `record` its place in the order now, and leaves open whether it counts. A free needs
    /// this: another thread can be given the address before the call that frees it has returned.
    pub fn begin(&self, time: Time, record: &Record) -> Option<Pending<'_>> {
        let pending = if self.has_stopped() { None } else { self.write(time, record) };
        if pending.is_none() {
            self.lose_record();
        }
        pending
    }

    /// Counts a record as missing and stops for good, since a log with a hole could show a freed
    /// block as held.
    pub fn lose_record(&self) {
        let _ = self.word(STOPPED_AT).compare_exchange(0, Time::now().0, Relaxed, Relaxed);
        self.word(DROPPED_AT).fetch_add(1, Release);
    }

    pub fn length(&self) -> u64 {
        self.word(CURSOR_AT).load(Relaxed)
    }

    pub fn has_stopped(&self) -> bool {
        self.word(STOPPED_AT).load(Relaxed) != 0
    }

    fn write(&self, time: Time, record: &Record) -> Option<Pending<'_>> {
        let size = postcard::serialize_with_flavor(record, postcard::ser_flavors::Size::default());
        let words = 1 + usize::div_ceil(size.ok()?, WORD);
        if words > MAX_BODY_WORDS {
            return None;
        }
        let at = self.claim(Tag::new(State::Pending, words as u16, &[]))?;
        // SAFETY: the claim gave this thread alone these backed bytes.
        let body = unsafe {
            std::slice::from_raw_parts_mut(self.base.add(at + WORD).as_ptr(), words * WORD)
        };
        body[..WORD].copy_from_slice(&time.0.to_le_bytes());
        postcard::to_slice(record, &mut body[WORD..]).ok()?;
        Some(Pending { tag: self.word(at), body })
    }

    /// Takes the first free slot by writing its tag, so a kill at any point leaves no gap.
    fn claim(&self, tag: Tag) -> Option<usize> {
        let cursor = self.word(CURSOR_AT);
        let mut at = cursor.load(Acquire) as usize;
        loop {
            let end = at.checked_add(tag.slot_bytes())?;
            self.back(end)?;
            match self.word(at).compare_exchange(0, tag.encode(), AcqRel, Acquire) {
                Ok(_) => {
                    cursor.fetch_max(end as u64, Release);
                    return Some(at);
                }
                Err(taken) => at += Tag::decode(taken)?.slot_bytes(),
            }
        }
    }

    /// Makes sure that the file reaches `end`. Threads that race here each append, which is safe.
    fn back(&self, end: usize) -> Option<()> {
        let backed = self.backed.load(Acquire);
        if end <= backed {
            return Some(());
        }
        let wanted = (end + backed.min(MAX_GROWTH)).next_multiple_of(STEP).min(self.limit);
        let file = open(&self.path, OFlags::WRONLY).ok()?;
        if end > wanted || fstat(&file).ok()?.st_ino != self.inode {
            return None;
        }
        let size = extend(&file, wanted).ok()?;
        self.backed.fetch_max(size.min(self.limit), Release);
        // SAFETY: on a shared mapping this only takes written pages out of our resident set; their
        // contents stay in the file.
        let _ = unsafe { madvise(self.base.as_ptr().cast(), backed, Advice::LinuxDontNeed) };
        Some(())
    }

    fn word(&self, at: usize) -> &AtomicU64 {
        // SAFETY: callers pass aligned offsets within the backed part of the mapping.
        unsafe { AtomicU64::from_ptr(self.base.add(at).cast().as_ptr()) }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // SAFETY: our own mapping, and nothing borrows from it any more.
        let _ = unsafe { munmap(self.base.as_ptr().cast(), self.limit) };
    }
}

/// A record that has its place, and does not count yet.
#[must_use]
pub struct Pending<'a> {
    tag: &'a AtomicU64,
    body: &'a [u8],
}

impl Pending<'_> {
    pub fn commit(self) {
        self.settle(State::Committed);
    }

    pub fn cancel(self) {
        self.settle(State::Cancelled);
    }

    fn settle(self, state: State) {
        let words = (self.body.len() / WORD) as u16;
        self.tag.store(Tag::new(state, words, self.body).encode(), Release);
    }
}

fn open(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::APPEND | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    Ok(rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR)?)
}

/// Appends zeros until the file has `wanted` bytes, and returns its size.
fn extend(file: &OwnedFd, wanted: usize) -> io::Result<usize> {
    // A write at the size limit raises SIGXFSZ, which would end the program. The margin is for
    // other threads that are appending too.
    let allowed = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    let margin = if wanted > STEP { MAX_GROWTH } else { 0 };
    if (wanted + margin) as u64 > allowed {
        return Err(Errno::FBIG.into());
    }
    let step = [io::IoSlice::new(&ZEROS); STEP / ZEROS.len()];
    loop {
        let size = fstat(file)?.st_size as usize;
        if size >= wanted {
            return Ok(size);
        }
        if rustix::io::writev(file, &step)? == 0 {
            return Err(Errno::NOSPC.into());
        }
    }
}
