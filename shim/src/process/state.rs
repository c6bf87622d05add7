//! All state that belongs to one process. A forked child starts with none.

use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Mutex, OnceLock};

use gputrace_format::{Record, TensorEvent, Time, Writer, heirs};

use super::census::Roll;
use super::lineage;
use super::log::{self, Log};
use super::procfs::own_pid;
use super::title::Title;
use super::unforked::Unforked;
use super::young::Young;
use crate::{cuda, pytest, pytorch, stack};

#[derive(Default)]
pub struct Process {
    pid: u32,
    unforked: Unforked,
    log: OnceLock<Option<Log>>,
    roll: Mutex<Roll>,
    title: Title,
    has_forked: AtomicBool,
    pub young: Young,
    pub stacks: stack::Shared,
    pub runner: pytest::Runner,
    pub cuda: cuda::State,
    pub pytorch: pytorch::State,
}

/// Never freed: hooks run until the process is gone, and a child cannot trust its parent's locks.
static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

impl Process {
    #[inline]
    pub fn current() -> &'static Self {
        Self::running().unwrap_or_else(Self::begin)
    }

    #[cold]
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
        (process.unforked.is_certain() || process.pid == own_pid()).then_some(process)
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

    fn log(&self) -> Option<&Log> {
        self.log.get_or_init(log::create).as_ref()
    }

    /// Creates the log if there is none yet.
    pub fn writer(&self) -> Option<&Writer> {
        Some(&self.log()?.writer)
    }

    pub fn existing_writer(&self) -> Option<&Writer> {
        Some(&self.log.get()?.as_ref()?.writer)
    }

    pub fn record(&self, record: &Record) {
        if let Some(writer) = self.writer() {
            let now = Time::now();
            if self.title.is_due(now) {
                self.record_title();
            }
            writer.append(now, record);
        }
    }

    pub fn record_tensor(&self, event: TensorEvent) {
        self.young.note(&event.memory());
        let now = self.writer().and_then(|writer| writer.append_tensor(event));
        if now.is_some_and(|now| self.title.is_due(now)) {
            self.record_title();
        }
    }

    pub fn record_title(&self) {
        if let (Some(writer), Some(title)) = (self.writer(), self.title.changed()) {
            writer.append(Time::now(), &title);
        }
    }

    /// Whether nothing can have been left since the last call, here or in another process.
    pub fn has_left_nothing(&self) -> bool {
        let is_alone = self
            .log()
            .zip(self.roll.lock().ok())
            .is_some_and(|(log, mut roll)| roll.has_been_alone(log));
        self.young.are_gone() && is_alone
    }

    /// Call at exit. The first process of a run says who outlives it, and any says who inherits from it.
    pub fn record_survivors(&self) {
        let (Some(log), Ok(mut roll)) = (self.log(), self.roll.lock()) else { return };
        log.note_if_deleted();
        let own = (self.has_forked.load(Acquire) && self.cuda.has_driver()).then_some(log.key);
        let heirs = heirs::find(log.domain, &own.into_iter().collect());
        if lineage::current().is_root() || !heirs.is_empty() {
            let mut census = roll.call(log).unwrap_or_default();
            census.heirs.extend(heirs);
            self.record(&Record::Census(census));
        }
    }

    pub fn record_census(&self) {
        if let (Some(log), Ok(mut roll)) = (self.log(), self.roll.lock())
            && let Some(census) = roll.call(log)
        {
            self.record(&Record::Census(census));
        }
    }
}
