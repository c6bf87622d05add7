//! The process's name and command line, which engines change as they run.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::quality::FixedState;
use gputrace_format::{Record, Time};

use super::procfs;

const CHECK_EVERY_NANOS: u64 = 100_000_000;
/// An engine sets its title just before its first allocations, and may be killed soon after. A test
/// suite goes on to make a thousand new stacks a second, too many to read `/proc` for each.
const CHECKED_STACKS: u64 = 256;

#[derive(Default)]
pub struct Title {
    recorded: AtomicU64,
    checked: AtomicU64,
    stacks: AtomicU64,
}

impl Title {
    pub fn is_due(&self, now: Time) -> bool {
        now.0.saturating_sub(self.checked.load(Relaxed)) > CHECK_EVERY_NANOS
    }

    /// Counts a stack that is new.
    pub fn is_due_for_stack(&self) -> bool {
        self.stacks.fetch_add(1, Relaxed) < CHECKED_STACKS
    }

    /// The record to write, unless the log has it already.
    pub fn changed(&self) -> Option<Record> {
        self.checked.store(Time::now().0, Relaxed);
        let (mut name, mut line) = ([0; 32], vec![0; procfs::COMMAND_LINE_BYTES]);
        let name = procfs::read("/proc/self/comm", &mut name).ok()?;
        let line = procfs::read("/proc/self/cmdline", &mut line).ok()?;
        let hash = FixedState::default().hash_one((name, line));
        (self.recorded.swap(hash, Relaxed) != hash).then(|| Record::Title {
            name: String::from_utf8_lossy(name).trim_end().to_owned(),
            arguments: procfs::split_arguments(line),
        })
    }
}
