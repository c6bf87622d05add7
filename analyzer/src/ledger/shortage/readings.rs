//! Readings of the free memory, after which an engine may refuse to start.

use gputrace_format::{Origin, Place};

use super::{Call, Scene};
use crate::ledger::{Ledger, ProcessId, SpanId};
use crate::units::Bytes;

/// An engine reads the free memory a few times as it starts. A monitor does so for ever.
const MAX_SCENES: u32 = 16;

#[derive(Clone, Debug)]
pub struct Reading {
    pub call: Call,
    pub free: Bytes,
    /// If it was not taken with the reading, it is once the process ends or an engine complains.
    pub scene: Option<Scene>,
    number: u32,
}

/// A failed test showed an engine's own words for a refusal.
pub struct Complaint {
    pub engine: String,
    pub fraction: Option<f64>,
    /// The last reading of each process that made one in that test.
    pub readings: Vec<Reading>,
}

impl Ledger {
    pub(in crate::ledger) fn note_query(
        &mut self,
        process: ProcessId,
        place: Place,
        told @ (free, _): (Bytes, Bytes),
        origin: Origin,
    ) {
        let (whence, stack) = self.whence(process, place, origin);
        let queries = &mut self.processes[process].calls.queries;
        *queries.entry(whence).or_default().again(stack) = told;
        let Some(device) = whence.0 else { return };
        let unbooked = self.note_free(device, free);
        self.read_in_engine(process, device, stack, free, unbooked);
        let number = self.shortages.readings.get(&process).map_or(1, |last| last.number + 1);
        let is_runner = self.runner_of(self.processes[process].identity()).is_some();
        let scene = (number <= MAX_SCENES && !is_runner).then(|| self.scene(device, Some(free)));
        let (call, number) = (self.call_now(process, Some(device), stack), number.min(MAX_SCENES));
        self.shortages.readings.insert(process, Reading { call, free, scene, number });
    }

    fn completed(&self, reading: &Reading) -> Reading {
        let now = || Some(self.scene(reading.call.device?, Some(reading.free)));
        Reading {
            scene: reading.scene.clone().or_else(now),
            call: reading.call.clone(),
            ..*reading
        }
    }

    /// Call as a program ends, while it still holds its memory.
    pub(in crate::ledger) fn note_possible_refusal(&mut self, process: ProcessId) {
        self.close_streaks(process);
        self.engines.close(process);
        if let Some(reading) = self.shortages.readings.get(&process) {
            self.shortages.readings.insert(process, self.completed(reading));
        }
    }

    pub(in crate::ledger) fn note_complaint(
        &mut self,
        test: SpanId,
        engine: String,
        fraction: Option<f64>,
    ) {
        let within = self.shortages.readings.values().filter(|last| last.call.test == Some(test));
        let readings = within.map(|reading| self.completed(reading)).collect();
        self.shortages.complaints.push(Complaint { engine, fraction, readings });
    }
}
