//! Readings of the free memory, after which an engine may refuse to start.

use std::collections::BTreeMap;

use super::Scene;
use crate::ledger::{Call, Ledger, Notice, ProcessId, View};
use crate::units::Bytes;

/// An engine reads the free memory a few times as it starts. A monitor does so for ever.
const MAX_SCENES: u32 = 16;

#[derive(Default)]
pub struct Readings {
    pub latest: BTreeMap<ProcessId, Reading>,
    pub complaints: Vec<Complaint>,
}

#[derive(Clone, Debug)]
pub struct Reading {
    pub call: Call,
    pub free: Bytes,
    /// If the scene was not taken with the reading, it is once the process ends or an engine complains.
    pub scene: Option<Scene>,
    number: u32,
}

/// A failed test showed an engine's own words for a refusal.
pub struct Complaint {
    pub engine: String,
    pub fraction: Option<f64>,
    pub needed: Option<Bytes>,
    /// The last reading of each process that made one in that test.
    pub readings: Vec<Reading>,
}

impl Reading {
    fn completed(&self, ledger: &Ledger) -> Self {
        let now = || Some(Scene::of(ledger, self.call.device?, Some(self.free)));
        Self { scene: self.scene.clone().or_else(now), ..*self }
    }
}

impl View for Readings {
    fn notice(&mut self, ledger: &Ledger, notice: &Notice) {
        match *notice {
            Notice::Query {
                call: call @ Call { process, device: Some(device), .. }, free, ..
            } => {
                let number = self.latest.get(&process).map_or(1, |last| last.number + 1);
                let runner = ledger.scopes.runner_of(ledger.processes[process].identity());
                let is_wanted = number <= MAX_SCENES && runner.is_none();
                let scene = is_wanted.then(|| Scene::of(ledger, device, Some(free)));
                let number = number.min(MAX_SCENES);
                self.latest.insert(process, Reading { call, free, scene, number });
            }
            Notice::ProcessEnding(process) => {
                self.latest.entry(process).and_modify(|last| *last = last.completed(ledger));
            }
            Notice::Refused { test, engine, fraction, needed } => {
                let within = self.latest.values().filter(|last| last.call.test == Some(test));
                let readings = within.map(|reading| reading.completed(ledger)).collect();
                self.complaints.push(Complaint {
                    engine: engine.into(),
                    fraction,
                    needed,
                    readings,
                });
            }
            _ => {}
        }
    }
}
