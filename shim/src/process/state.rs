//! All state that belongs to one process. A forked child starts with none.

use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Mutex, OnceLock};

use gputrace_format::{Record, TensorEvent, Time, Writer, fork_holders};

use super::fork_detector::ForkDetector;
use super::lineage;
use super::liveness_scan::LivenessScan;
use super::log::{self, Log};
use super::procfs::own_pid;
use super::recent_allocations::RecentAllocations;
use super::title::Title;
use crate::{autograd, cancellation, cuda, exit_code, holders, pytest, pytorch, stack};

#[derive(Default)]
pub struct Process {
    pid: u32,
    fork_detector: ForkDetector,
    log: OnceLock<Option<Log>>,
    liveness: Mutex<LivenessScan>,
    title: Title,
    has_forked: AtomicBool,
    pub recent: RecentAllocations,
    pub stacks: stack::Shared,
    pub runner: pytest::Runner,
    pub cuda: cuda::State,
    pub pytorch: pytorch::State,
    pub autograd: autograd::State,
    pub exit_code: exit_code::State,
    pub holders: holders::State,
}

/// Never freed: hooks run until the process is gone, and a child cannot trust its parent's locks.
static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

impl Process {
    #[inline]
    pub fn current() -> &'static Self {
        Self::running().unwrap_or_else(Self::begin)
    }

    #[cold]
    #[inline(never)]
    fn begin() -> &'static Self {
        loop {
            let seen = CURRENT.load(Acquire);
            if let Some(process) = Self::own(seen) {
                return process;
            }
            let fresh = Box::into_raw(Box::new(Self { pid: own_pid(), ..Self::default() }));
            if CURRENT.compare_exchange(seen, fresh, AcqRel, Acquire).is_err() {
                // SAFETY: it was never shared.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }

    /// As `existing`, with no system call. In a vforked child it may be the parent's.
    #[inline]
    pub fn running() -> Option<&'static Self> {
        // SAFETY: null, or a box that is never freed.
        let process = unsafe { CURRENT.load(Acquire).as_ref() }?;
        (process.fork_detector.is_surely_unforked() || process.pid == own_pid()).then_some(process)
    }

    /// Allocates nothing, and is `None` in a vforked child.
    pub fn existing() -> Option<&'static Self> {
        Self::own(CURRENT.load(Acquire))
    }

    fn own(pointer: *const Self) -> Option<&'static Self> {
        // SAFETY: null, or a box that is never freed.
        unsafe { pointer.as_ref() }.filter(|process| process.pid == own_pid())
    }

    pub fn note_fork(&self) {
        self.has_forked.store(true, Release);
    }

    pub fn after_fork_in_child() {
        CURRENT.store(ptr::null_mut(), Release);
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    #[inline]
    fn log(&self) -> Option<&Log> {
        let create = || {
            let _cancellation = cancellation::Postponed::now();
            log::create().inspect(|log| self.runner.suite.introduce_to(&log.writer))
        };
        self.log.get_or_init(create).as_ref()
    }

    /// Creates the log if there is none yet.
    #[inline]
    pub fn writer(&self) -> Option<&Writer> {
        Some(&self.log()?.writer)
    }

    pub fn existing_writer(&self) -> Option<&Writer> {
        Some(&self.log.get()?.as_ref()?.writer)
    }

    #[inline(never)]
    pub fn record(&self, record: &Record) {
        self.record_inline(record);
    }

    /// For an allocation, whose record is then encoded from where its parts are, with no copy.
    #[inline(always)]
    pub fn record_inline(&self, record: &Record) {
        if let Some(writer) = self.writer() {
            let now = Time::now();
            if self.title.is_due(now) {
                self.record_title();
            }
            writer.append(now, record);
        }
    }

    pub fn record_tensor(&self, event: TensorEvent) {
        self.recent.note(&event.memory());
        let now = self.writer().and_then(|writer| writer.append_tensor(event));
        if now.is_some_and(|now| self.title.is_due(now)) {
            self.record_title();
        }
    }

    #[cold]
    #[inline(never)]
    pub fn record_title(&self) {
        let _cancellation = cancellation::Postponed::now();
        if let (Some(writer), Some(title)) = (self.writer(), self.title.changed()) {
            writer.append(Time::now(), &title);
        }
    }

    pub fn note_new_stack(&self) {
        if self.title.is_due_for_stack() {
            self.record_title();
        }
    }

    /// Whether nothing can have been left since the last call, here or in another process.
    pub fn has_left_nothing(&self) -> bool {
        let is_alone = self
            .log()
            .zip(self.liveness.lock().ok())
            .is_some_and(|(log, mut scan)| scan.has_been_alone(log));
        self.recent.are_gone() && is_alone
    }

    /// Call at exit. The first process of a run says who outlives it, and any says who inherits from it.
    pub fn record_survivors(&self) {
        let (Some(log), Ok(mut scan)) = (self.log(), self.liveness.lock()) else { return };
        log.note_if_deleted();
        let own = (self.has_forked.load(Acquire) && self.cuda.has_driver()).then_some(log.key);
        let fork_holders = fork_holders::find(log.domain, &own.into_iter().collect());
        if lineage::current().is_root() || !fork_holders.is_empty() {
            let mut census = scan.census(log).unwrap_or_default();
            census.fork_holders.extend(fork_holders);
            self.record(&Record::Census(census));
        }
    }

    #[cold]
    #[inline(never)]
    pub fn record_census(&self) {
        let _cancellation = cancellation::Postponed::now();
        if let (Some(log), Ok(mut scan)) = (self.log(), self.liveness.lock())
            && let Some(census) = scan.census(log)
        {
            self.record(&Record::Census(census));
        }
    }
}
