//! One call by the program, and the few shapes that recording it can take.

use std::sync::atomic::Ordering::{Acquire, Release};

use gputrace_format::{
    Key, Kind, Memory, OUT_OF_MEMORY, Overhead, Pending, Place, PoolId, Record, Time,
};

use super::hook::Hook;
use super::types::{CuResult, SUCCESS};
use crate::pytest;
use crate::recorder::{Inside, Recorder, observe};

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
        request: impl FnOnce(&mut Recorder) -> (u64, Place),
    ) -> CuResult {
        let result = (self.real)();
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
        let pending = self.observe(|recorder| recorder.announce(ending.clone())).flatten();
        let mut confirmed = false;
        let result = self.then(0, |recorder| {
            confirmed = confirm(recorder);
            if confirmed {
                recorder.process.young.note(&ending);
            }
        });
        pending.into_iter().for_each(if confirmed { Pending::commit } else { Pending::cancel });
        result
    }

    pub fn release(&self, key: Key) -> CuResult {
        self.ending(Memory::Release { key }, |_| true)
    }

    pub fn overhead(&self, cause: Overhead) -> CuResult {
        self.then(0, |recorder| recorder.overhead(cause))
    }
}

/// A block, less what the recorder finds out by itself.
pub struct Block {
    pub key: Key,
    pub bytes: u64,
    pub kind: Kind,
    pub place: Place,
}

impl Recorder {
    pub fn failure(&mut self, call: &str, result: CuResult, bytes: u64, place: Place) {
        let mut free = None;
        if result == OUT_OF_MEMORY {
            free = self.loaded().driver.free_bytes(place);
            self.process.record_census();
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
        }
    }

    pub(super) fn announce(&mut self, ending: Memory) -> Option<Pending<'static>> {
        pytest::notice_session_end(self);
        self.process.writer()?.begin(Time::now(), &Record::Memory(ending))
    }

    pub(super) fn current_place(&mut self) -> Place {
        self.loaded().driver.current_device().map_or(Place::Unknown, Place::Device)
    }

    /// Records a block that ends with the current context.
    pub(super) fn allocate_in_context(&mut self, block: Block) {
        let context = self.loaded().driver.current_context();
        self.allocate(block, context, None);
    }

    pub(super) fn allocate(&mut self, block: Block, context: Option<u64>, pool: Option<PoolId>) {
        let Block { key, bytes, kind, place } = block;
        if bytes >= CENSUS_BYTES {
            self.process.record_census();
        }
        let origin = self.origin();
        self.memory(Memory::Allocate { key, bytes, kind, place, context, pool, origin });
    }

    pub(super) fn overhead(&mut self, cause: Overhead) {
        let (place, origin) = (self.current_place(), self.origin());
        self.memory(Memory::Overhead { cause, place, origin });
    }
}
