//! File descriptors exported for VMM memory, each of which keeps that memory alive.
//!
//! They are all opens of one device file, so nothing tells an importer which it was given. The
//! exporter therefore takes an advisory read lock on one byte far beyond any file's end. That lock
//! belongs to the open file, travels with it, and shows in the importer's `/proc/self/fdinfo`.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use foldhash::quality::FixedState;
use gputrace_format::{Key, Memory, Record, Time};

use crate::process::Process;

const LOWEST_TOKEN: u64 = 1 << 62;
/// Higher descriptors count as open until the process ends.
const WATCHED: usize = 1 << 20;

/// A bit for each descriptor, since `close` may run in a signal handler.
#[derive(Default)]
pub struct Exported(OnceLock<Box<[AtomicU64]>>);

/// Set once any process of this line has exported one, so that other closes cost one load.
static ANY: AtomicBool = AtomicBool::new(false);

pub(super) fn mark(process: &Process, descriptor: i32) -> u64 {
    let token = LOWEST_TOKEN
        | FixedState::default().hash_one((process.pid(), Time::now().0, descriptor)) >> 3;
    let lock = libc::flock {
        l_type: libc::F_RDLCK as i16,
        l_whence: 0,
        l_start: token as i64,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: a valid lock description. If it fails, importers find no token.
    unsafe { libc::fcntl(descriptor, libc::F_OFD_SETLK, &raw const lock) };
    let bits = process
        .cuda
        .descriptors
        .0
        .get_or_init(|| (0..WATCHED / 64).map(|_| AtomicU64::new(0)).collect());
    if let Some(word) = bits.get(descriptor as usize / 64) {
        word.fetch_or(1 << (descriptor % 64), Relaxed);
        ANY.store(true, Relaxed);
    }
    token
}

pub(super) fn token_of(descriptor: i32) -> Option<u64> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).ok()?;
    let locks = info.lines().filter(|line| line.starts_with("lock:"));
    locks.filter_map(|line| line.rsplit(' ').next()?.parse().ok()).find(|end| *end >= LOWEST_TOKEN)
}

/// Call before the program closes `descriptor`. It allocates nothing and takes no lock.
pub fn closing(descriptor: i32) -> Option<()> {
    let process = (ANY.load(Relaxed) && descriptor >= 0).then(Process::existing)??;
    let (word, bit) =
        (process.cuda.descriptors.0.get()?.get(descriptor as usize / 64)?, 1 << (descriptor % 64));
    if word.fetch_and(!bit, Relaxed) & bit != 0 {
        let release = Memory::Release { key: Key::Descriptor(descriptor) };
        process.existing_writer()?.append(Time::now(), &Record::Memory(release));
    }
    Some(())
}
