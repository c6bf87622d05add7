//! Appends records to a mapped file, from any number of threads, with no lock.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use rustix::fs::{OFlags, fstat};
use rustix::io::Errno;
use serde::Serialize;

use crate::counters::Counters;
use crate::layout::{
    CURSOR_AT, Count, DROPPED_AT, HEADER_BYTES, MAGIC, MAX_BODY_WORDS, STOPPED_AT, State, Tag,
    VERSION, VERSION_AT, WORD,
};
use crate::mapping::{MAX_GROWTH, Mapping, STEP, extend, open};
use crate::run_directory::UNFINISHED_EXTENSION;
use crate::tensors::Ring;
use crate::{Record, Start, Time};

/// Most records are encoded into a buffer of this size, and so only once.
const SMALL: usize = 96;

pub struct Writer {
    path: PathBuf,
    inode: u64,
    pub(crate) mapping: Mapping,
    /// How much of the mapping the file is known to back.
    backed: AtomicUsize,
    pub(crate) run: Option<Counters>,
    pub(crate) ring: Ring,
}

impl Writer {
    /// Makes a log of at most `limit` bytes. It gets its name only once `first` is in it.
    pub fn create(path: &Path, limit: usize, first: &Record) -> io::Result<Self> {
        Self::new(path, limit, None, first)
    }

    /// Makes a log that shares `cap` bytes, and its boundaries, with the others in its folder.
    pub fn join(path: &Path, cap: usize, start: Start) -> io::Result<Self> {
        let run = Counters::open(path.parent().unwrap_or(path), &start.boot_id, cap as u64)?;
        Self::new(path, cap, Some(run), &Record::Start(Box::new(start)))
    }

    fn new(named: &Path, limit: usize, run: Option<Counters>, first: &Record) -> io::Result<Self> {
        let path = named.with_extension(UNFINISHED_EXTENSION);
        let file = open(&path, OFlags::CREATE | OFlags::TRUNC | OFlags::RDWR)?;
        let backed = extend(&file, STEP, |bytes| take(&run, bytes))?.into();
        let (inode, mapping) = (fstat(&file)?.st_ino, Mapping::new(&file, limit)?);
        drop(file);
        mapping.word(0).store(u64::from_le_bytes(MAGIC), Relaxed);
        mapping.word(VERSION_AT).store(VERSION.into(), Relaxed);
        mapping.word(CURSOR_AT).store(Count::of(HEADER_BYTES as u64).0, Release);
        let mut writer = Self { path, inode, mapping, backed, run, ring: Ring::default() };
        writer.append(Time::now(), first);
        if writer.has_stopped() {
            return Err(Errno::FBIG.into());
        }
        rustix::fs::rename(&writer.path, named)?;
        writer.path = named.to_owned();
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
        self.note_moment(record);
        let pending = self.write(time, record);
        if pending.is_none() {
            self.lose_record();
        }
        pending
    }

    /// Counts a record as missing and stops for good, since a log with a hole could show a freed
    /// block as held.
    pub fn lose_record(&self) {
        let _ = self.mapping.word(STOPPED_AT).compare_exchange(0, Time::now().0, Relaxed, Relaxed);
        self.mapping.word(DROPPED_AT).fetch_add(1, Release);
    }

    #[inline]
    pub fn length(&self) -> u64 {
        Count(self.mapping.word(CURSOR_AT).load(Acquire)).number()
    }

    #[inline]
    pub fn has_stopped(&self) -> bool {
        self.mapping.word(STOPPED_AT).load(Relaxed) != 0
    }

    pub(crate) fn write(&self, time: Time, value: &impl Serialize) -> Option<Pending<'_>> {
        let (mut small, large);
        small = [0; SMALL];
        let encoded: &[u8] = match postcard::to_slice(value, &mut small) {
            Ok(encoded) => encoded,
            Err(_) => {
                large = postcard::to_stdvec(value).ok()?;
                &large
            }
        };
        let pending = self.reserve(time.0, encoded.len())?;
        pending.body[WORD..][..encoded.len()].copy_from_slice(encoded);
        Some(pending)
    }

    /// A slot that begins with the word `first`, and has room for `bytes` more.
    pub(crate) fn reserve(&self, first: u64, bytes: usize) -> Option<Pending<'_>> {
        let words = 1 + bytes.div_ceil(WORD);
        if words > MAX_BODY_WORDS || self.has_stopped() {
            return None;
        }
        let at = self.claim(Tag::new(State::Pending, words as u16, &[]))?;
        // SAFETY: the claim gave this thread alone these backed bytes.
        let body = unsafe { self.mapping.bytes(at + WORD, words * WORD) };
        body[..WORD].copy_from_slice(&first.to_le_bytes());
        Some(Pending { at, tag: self.mapping.word(at), body })
    }

    /// Takes the first free slot by writing its tag, so a kill at any point leaves no gap.
    fn claim(&self, tag: Tag) -> Option<usize> {
        let mut at = self.length() as usize;
        loop {
            let end = at.checked_add(tag.slot_bytes())?;
            if end > self.backed.load(Acquire) {
                self.grow(end)?;
            }
            match self.mapping.word(at).compare_exchange(0, tag.encode(), AcqRel, Acquire) {
                Ok(_) => {
                    self.mapping.word(CURSOR_AT).fetch_max(Count::of(end as u64).0, Release);
                    return Some(at);
                }
                Err(taken) => {
                    at = (at + Tag::decode(taken)?.slot_bytes()).max(self.length() as usize)
                }
            }
        }
    }

    /// Makes sure that the file reaches `end`.
    #[cold]
    fn grow(&self, end: usize) -> Option<()> {
        let (backed, limit) = (self.backed.load(Acquire), self.mapping.length);
        let wanted = (end + (backed / 4).min(MAX_GROWTH)).next_multiple_of(STEP).min(limit);
        let file = open(&self.path, OFlags::WRONLY).ok()?;
        if end > wanted || fstat(&file).ok()?.st_ino != self.inode {
            return None;
        }
        let size = extend(&file, wanted, |bytes| take(&self.run, bytes)).ok()?;
        self.backed.fetch_max(size.min(limit), Release);
        self.mapping.let_go(backed);
        Some(())
    }
}

fn take(run: &Option<Counters>, bytes: usize) -> io::Result<()> {
    run.as_ref().map_or(Ok(()), |run| run.take(bytes))
}

/// A record that has its place, and does not count yet.
#[must_use]
pub struct Pending<'a> {
    pub(crate) at: usize,
    tag: &'a AtomicU64,
    body: &'a mut [u8],
}

impl Pending<'_> {
    pub fn commit(self) {
        self.settle(State::Committed);
    }

    pub fn cancel(self) {
        self.settle(State::Cancelled);
    }

    pub(crate) fn settle(self, state: State) {
        let words = (self.body.len() / WORD) as u16;
        self.tag.store(Tag::new(state, words, self.body).encode(), Release);
    }
}
