//! What each process held as the latest test or fixture ended. An abandoned engine may free its
//! memory as it exits, so its last record can show far less.

use crate::ledger::{IdMap, ProcessId};
use crate::units::Bytes;

#[derive(Default)]
pub struct AfterTests {
    /// How many spans have ended.
    ends: u64,
    by_process: IdMap<ProcessId, Held>,
}

#[derive(Default)]
struct Held {
    now: Bytes,
    /// The count of `ends` at its latest change, and what it held at the last of them.
    ends: u64,
    then: Bytes,
}

impl AfterTests {
    pub fn of(&self, process: ProcessId) -> Bytes {
        let held = self.by_process.get(process);
        held.map_or(Bytes::ZERO, |held| if held.ends == self.ends { held.then } else { held.now })
    }

    pub(super) fn end_span(&mut self) {
        self.ends += 1;
    }

    #[inline]
    pub(super) fn count(&mut self, process: ProcessId, bytes: Bytes, adds: bool) {
        let held = self.by_process.or_default(process);
        if held.ends != self.ends {
            (held.ends, held.then) = (self.ends, held.now);
        }
        held.now = held.now.moved(bytes, adds);
    }
}
