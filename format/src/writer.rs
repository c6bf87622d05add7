//! Appends records to a mapped file, from any number of threads, with no lock.
//!
//! Appending a record of up to `SMALL` bytes allocates nothing, even when the log has to grow or
//! cannot. The library relies on that in signal handlers.

mod continued;
mod parts;

use std::ffi::CString;
use std::hint::black_box;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use rustix::fs::{OFlags, fstat};
use rustix::io::Errno;
use rustix::path::Arg;
use serde::Serialize;

use crate::counters::Counters;
use crate::encoding::Encoded;
use crate::layout::{
    CURSOR_AT, Count, DROPPED_AT, FIRST_VERSION, HEADER_BYTES, MAGIC, MAX_BODY_WORDS, STOPPED_AT,
    State, Tag, VERSION_AT, WORD,
};
use crate::mapping::{MAX_GROWTH, Mapping, STEP, extend, open};
use crate::run_directory::UNFINISHED_EXTENSION;
use crate::tensors::Ring;
use crate::{Record, Start, Time};
pub use parts::PART_BYTES;
use parts::{Lease, Parts};

/// Most records are encoded into a buffer of this size, and so only once.
const SMALL: usize = 96;
/// Added to `backed` when the first file takes no more records.
const CLOSED: usize = 1;
/// How far ahead of a write the log is fetched into the cache.
pub(crate) const AHEAD: usize = 256;

pub struct Writer {
    path: CString,
    inode: u64,
    pub(crate) mapping: Mapping,
    /// How much of the mapping the file is known to back.
    backed: AtomicUsize,
    pub(crate) run: Option<Counters>,
    pub(crate) ring: Ring,
    parts: Parts,
    allows_parts: AtomicBool,
    /// How much of the ring lies after the first file's records.
    late_bytes: AtomicUsize,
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
        let path = named.with_extension(UNFINISHED_EXTENSION).into_c_str()?.into_owned();
        let file = open(&path, OFlags::CREATE | OFlags::TRUNC | OFlags::RDWR)?;
        let allow = |bytes| match &run {
            Some(run) if !run.take(bytes) => Err(io::Error::other(run.explain_refusal())),
            _ => Ok(()),
        };
        let backed = extend(&file, STEP, allow)?.into();
        let (inode, mapping) = (fstat(&file)?.st_ino, Mapping::new(&file, limit)?);
        drop(file);
        mapping.header(0).store(u64::from_le_bytes(MAGIC), Relaxed);
        mapping.header(VERSION_AT).store(FIRST_VERSION.into(), Relaxed);
        mapping.header(CURSOR_AT).store(Count::of(HEADER_BYTES as u64).0, Release);
        let (ring, allows_parts, late_bytes) = Default::default();
        let parts = Parts::of(named)?;
        let mut writer =
            Self { path, inode, mapping, backed, run, ring, parts, allows_parts, late_bytes };
        writer.append(Time::now(), first);
        if writer.has_stopped() {
            return Err(Errno::FBIG.into());
        }
        rustix::fs::rename(&writer.path, named)?;
        writer.path = named.into_c_str()?.into_owned();
        Ok(writer)
    }

    #[inline(always)]
    pub fn append(&self, time: Time, record: &Record) {
        if let Some(pending) = self.begin(time, record) {
            pending.commit();
        }
    }

    /// Gives `record` its place in the order now, and leaves open whether it counts. A free needs
    /// this: another thread can be given the address before the call that frees it has returned.
    #[inline(always)]
    pub fn begin(&self, time: Time, record: &Record) -> Option<Pending<'_>> {
        self.note_moment(record);
        self.place(time, record)
    }

    /// As `append`, for a mark at which the live tensors do not matter. They can still be folded.
    pub fn append_aside(&self, time: Time, record: &Record) {
        self.place(time, record).into_iter().for_each(Pending::commit);
    }

    #[inline(always)]
    fn place(&self, time: Time, record: &Record) -> Option<Pending<'_>> {
        let mut encoded = Encoded::default();
        let pending = if encoded.fill(record) {
            self.write_words(time, encoded.words())
        } else {
            self.write(time, record)
        };
        if pending.is_none() {
            self.lose_record();
        }
        pending
    }

    /// Counts a record as missing and stops for good, since a log with a hole could show a freed
    /// block as held.
    #[cold]
    pub fn lose_record(&self) {
        let _ =
            self.mapping.header(STOPPED_AT).compare_exchange(0, Time::now().0, Relaxed, Relaxed);
        self.mapping.header(DROPPED_AT).fetch_add(1, Release);
    }

    #[inline]
    pub fn length(&self) -> u64 {
        Count(self.mapping.header(CURSOR_AT).load(Acquire)).number()
    }

    #[inline]
    pub fn has_stopped(&self) -> bool {
        self.mapping.header(STOPPED_AT).load(Relaxed) != 0
    }

    #[inline(always)]
    fn write_words(&self, time: Time, words: &[u64]) -> Option<Pending<'_>> {
        let pending = self.reserve(time.0, words.len() * WORD)?;
        for (bytes, word) in pending.body[WORD..].as_chunks_mut().0.iter_mut().zip(words) {
            // For so few words, the `memcpy` that the loop would otherwise become is slower.
            *bytes = black_box(*word).to_le_bytes();
        }
        Some(pending)
    }

    #[inline(never)]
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
    #[inline(always)]
    pub(crate) fn reserve(&self, first: u64, bytes: usize) -> Option<Pending<'_>> {
        let words = 1 + bytes.div_ceil(WORD);
        if words > MAX_BODY_WORDS || self.has_stopped() {
            return None;
        }
        let wanted = Tag::new(State::Pending, words as u16, &[]);
        let Some((at, tag)) = self.claim(wanted) else {
            return self.reserve_in_part(wanted, first);
        };
        // SAFETY: the claim gave this thread alone these backed bytes.
        let body = unsafe { self.mapping.bytes(at + WORD, words * WORD) };
        body[..WORD].copy_from_slice(&first.to_le_bytes());
        Some(Pending { at, tag, body, lease: None })
    }

    /// Takes the first free slot by writing its tag, so a kill at any point leaves no gap.
    #[inline(always)]
    fn claim(&self, tag: Tag) -> Option<(usize, &AtomicU64)> {
        let mut at = self.length() as usize;
        loop {
            let end = at.checked_add(tag.slot_bytes())?;
            if end > self.backed.load(Acquire) {
                self.grow(end)?;
            }
            // SAFETY: a slot's first word, before `end`, which is backed. Only bodies are lent out.
            let [word] = unsafe { self.mapping.words(at) };
            match word.compare_exchange(0, tag.encode(), AcqRel, Acquire) {
                Ok(_) => {
                    self.mapping.header(CURSOR_AT).fetch_max(Count::of(end as u64).0, Release);
                    self.mapping.prefetch(end + AHEAD);
                    return Some((at, word));
                }
                Err(taken) => {
                    at = (at + Tag::decode(taken)?.slot_bytes()).max(self.length() as usize)
                }
            }
        }
    }

    /// Makes sure that the first file reaches `end`, unless it is closed.
    #[cold]
    fn grow(&self, end: usize) -> Option<()> {
        let (backed, limit) = (self.backed.load(Acquire), self.mapping.length);
        if self.closes_first_file(backed) {
            return None;
        }
        let wanted = (end + (backed / 4).min(MAX_GROWTH)).next_multiple_of(STEP).min(limit);
        let file = self.first_file().filter(|_| end <= wanted)?;
        let size = extend(&file, wanted, |bytes| self.allow(bytes)).ok()?;
        let raised = |old| (old & CLOSED == 0).then(|| size.min(limit).max(old) / WORD * WORD);
        self.backed.fetch_update(Release, Acquire, raised).ok()?;
        self.mapping.move_on(backed..wanted);
        Some(())
    }

    fn allow(&self, bytes: usize) -> io::Result<()> {
        match &self.run {
            Some(run) if !run.take(bytes) => Err(Errno::DQUOT.into()),
            _ => Ok(()),
        }
    }
}

/// A record that has its place, and does not count yet.
#[must_use]
pub struct Pending<'a> {
    pub(crate) at: usize,
    tag: &'a AtomicU64,
    body: &'a mut [u8],
    /// Set if the slot lies in a part, and not in the first file.
    lease: Option<Lease<'a>>,
}

impl Pending<'_> {
    #[inline(always)]
    pub fn commit(self) {
        self.settle(State::Committed);
    }

    pub fn cancel(self) {
        self.settle(State::Cancelled);
    }

    pub(crate) fn is_in_part(&self) -> bool {
        self.lease.is_some()
    }

    #[inline(always)]
    pub(crate) fn settle(self, state: State) {
        let words = (self.body.len() / WORD) as u16;
        self.tag.store(Tag::new(state, words, self.body).encode(), Release);
    }
}
