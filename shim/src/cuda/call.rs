//! One call by the program, and the few shapes that recording it can take.

use std::sync::atomic::Ordering::{Acquire, Release};

use gputrace_format::{
    Key, Kind, Location, Memory, OUT_OF_MEMORY, Overhead, Pending, PoolId, Record, Time,
};

use super::hook::Hook;
use super::types::{CuResult, SUCCESS};
use crate::process::Process;
use crate::recorder::{Inside, Recorder, observe, observe_routine};
use crate::{holders, pytest};

/// Before a block this large is recorded, we look which processes have died. Its memory may be theirs.
const CENSUS_BYTES: u64 = 256 << 20;

pub struct Call<'a> {
    pub hook: &'static Hook,
    /// The function that `real` calls.
    pub address: usize,
    pub real: &'a dyn Fn() -> CuResult,
    pub inside: Inside,
}

impl Call<'_> {
    pub fn observe<T>(&self, work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
        observe(&self.inside, work)
    }

    /// Makes the call, then records its effect, or its failure to get `wanted` bytes.
    pub fn then(&self, wanted: u64, effect: impl FnOnce(&mut Recorder)) -> CuResult {
        self.then_or(effect, |recorder| (wanted, recorder.current_place()))
    }

    /// As `then`, where `request` gives the bytes and the place that a failed call asked for.
    pub fn then_or(
        &self,
        effect: impl FnOnce(&mut Recorder),
        request: impl FnOnce(&mut Recorder) -> (u64, Location),
    ) -> CuResult {
        self.conclude((self.real)(), effect, request)
    }

    /// As `then_or`, for an `effect` that is fit for `observe_routine`.
    #[inline(always)]
    pub fn then_routine(
        &self,
        effect: impl FnOnce(&mut Recorder),
        request: impl FnOnce(&mut Recorder) -> (u64, Location),
    ) -> CuResult {
        let result = (self.real)();
        if !is_routine(result) {
            return self.conclude(result, effect, request);
        }
        observe_routine(&self.inside, effect);
        result
    }

    #[inline(never)]
    fn conclude(
        &self,
        result: CuResult,
        effect: impl FnOnce(&mut Recorder),
        request: impl FnOnce(&mut Recorder) -> (u64, Location),
    ) -> CuResult {
        self.observe(|recorder| {
            recorder.introduce_driver();
            if result == SUCCESS {
                return effect(recorder);
            }
            let (bytes, place) = request(recorder);
            recorder.failure(self.hook.name(), result, bytes, place);
        });
        result
    }

    /// For a call that gives memory back: `ending` takes its place in the log first, and counts if
    /// the call succeeds and `confirm` agrees.
    pub fn ending(&self, ending: Memory, confirm: impl FnOnce(&mut Recorder) -> bool) -> CuResult {
        let announced = self.observe(|recorder| recorder.announce(ending));
        let mut confirmed = false;
        let result = self.then(0, |recorder| confirmed = confirm(recorder));
        announced.into_iter().for_each(|announced| announced.settle(confirmed));
        result
    }

    /// As `ending`, where a success leaves nothing more to find out.
    #[inline(always)]
    pub fn release(&self, key: Key) -> CuResult {
        let announced = observe_routine(
            &self.inside,
            #[inline(always)]
            |recorder| recorder.announce(Memory::Release { key }),
        );
        let result = (self.real)();
        if !is_routine(result) {
            self.conclude(result, |_| (), |recorder| (0, recorder.current_place()));
        }
        if let Some(announced) = announced {
            announced.settle(result == SUCCESS);
        }
        result
    }

    pub fn overhead(&self, cause: Overhead) -> CuResult {
        self.then(0, |recorder| recorder.overhead(cause))
    }
}

/// Whether the call succeeded, on a driver that the log describes already.
#[inline]
fn is_routine(result: CuResult) -> bool {
    result == SUCCESS && Process::running().is_some_and(|process| process.cuda.has_driver())
}

/// A free that was noted before the driver was called, in the log and among the recent allocations.
#[must_use]
pub struct Announced {
    process: &'static Process,
    pending: Option<Pending<'static>>,
    was_recent: bool,
}

impl Announced {
    #[inline(always)]
    pub fn settle(self, has_happened: bool) {
        if self.was_recent && !has_happened {
            self.process.recent.doubt();
        }
        match self.pending {
            Some(pending) if has_happened => pending.commit(),
            Some(pending) => pending.cancel(),
            None => {}
        }
    }
}

/// A block, less what the recorder finds out by itself.
pub struct Block {
    pub key: Key,
    pub bytes: u64,
    pub kind: Kind,
    pub place: Location,
}

impl Recorder {
    pub fn failure(&mut self, call: &str, result: CuResult, bytes: u64, place: Location) {
        let mut free = None;
        if result == OUT_OF_MEMORY {
            free = self.loaded().driver.free_bytes(place);
            self.process.record_census();
            self.process.exit_code.prepare();
        }
        let (call, origin) = (call.to_owned(), self.origin());
        self.memory(Memory::Failed { call, result, bytes, free, place, origin });
    }

    /// Records the driver and its devices, once it is initialized.
    fn introduce_driver(&mut self) {
        let recorded = &self.process.cuda.driver_recorded;
        if !recorded.load(Acquire)
            && let Some(driver) = self.loaded().driver.describe()
        {
            self.process.record(&Record::Driver(Box::new(driver)));
            recorded.store(true, Release);
            holders::prepare(self);
        }
    }

    #[inline(always)]
    pub(super) fn announce(&mut self, ending: Memory) -> Announced {
        pytest::notice_free(self);
        if self.process.cuda.large_blocks.take(&ending) {
            self.note_who_frees();
        }
        let (process, was_recent) = (self.process, self.process.recent.note(&ending));
        let pending = match process.writer() {
            Some(writer) => writer.begin(Time::now(), &Record::Memory(ending)),
            None => None,
        };
        Announced { process, pending, was_recent }
    }

    #[cold]
    #[inline(never)]
    fn note_who_frees(&mut self) {
        let origin = self.origin();
        self.memory(Memory::Freeing { origin });
    }

    #[inline(always)]
    pub(super) fn current_place(&mut self) -> Location {
        self.loaded().driver.current_device().map_or(Location::Unknown, Location::Device)
    }

    /// Records a block that ends with the current context.
    #[inline(always)]
    pub(super) fn allocate_in_context(&mut self, block: Block) {
        let context = self.loaded().driver.current_context();
        self.allocate(block, context, None);
    }

    #[inline(always)]
    pub(super) fn allocate(&mut self, block: Block, context: Option<u64>, pool: Option<PoolId>) {
        let Block { key, bytes, kind, place } = block;
        self.process.cuda.large_blocks.note(key, bytes);
        if bytes >= CENSUS_BYTES {
            self.process.record_census();
        }
        let origin = self.origin();
        let memory = Memory::Allocate { key, bytes, kind, place, context, pool, origin };
        self.process.recent.note(&memory);
        self.process.record_inline(&Record::Memory(memory));
    }

    pub(super) fn overhead(&mut self, cause: Overhead) {
        let (place, origin) = (self.current_place(), self.origin());
        self.memory(Memory::Overhead { cause, place, origin });
    }
}
