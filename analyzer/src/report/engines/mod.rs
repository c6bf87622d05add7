//! Each engine's breakdown and budget.

use gputrace_format::Time;
use schemars::JsonSchema;
use serde::Serialize;

use super::Builder;
use crate::engines::{self, Figures, Instance, Part};
pub use crate::engines::{Budget, Family, Source};
use crate::units::Bytes;

/// One process of an inference engine, on one card.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Engine {
    /// Its place in `runs`.
    pub run: usize,
    pub engine: Family,
    pub pid: u32,
    pub name: String,
    pub device: String,
    /// The test or fixture that was running at its birth.
    pub started_by: Option<String>,
    pub total_bytes: Bytes,
    pub breakdown: Breakdown,
    pub budget: Budget,
    /// Whether it shared its card with the engine that is listed before it, and is planned with it.
    pub follows_another: bool,
    /// What the budget was worked out from.
    #[serde(skip)]
    pub figures: Figures,
}

/// What the card's memory went to. Each part is its own peak, as taken from the driver.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Breakdown {
    /// In use before it loaded anything. That includes its own context, unless that was sampled.
    pub already_taken_bytes: Bytes,
    pub weights_bytes: Bytes,
    pub kv_bytes: Bytes,
    pub graphs_bytes: Bytes,
    pub communication_bytes: Bytes,
    pub transients_bytes: Bytes,
    /// What no rule matched.
    pub other_bytes: Bytes,
    /// The driver's own; null if the process was not sampled.
    pub overhead_bytes: Option<Bytes>,
    /// The least that was free on the card while it lived.
    pub least_headroom_bytes: Bytes,
}

impl Breakdown {
    /// Each known figure with its name for people, in the order to show them.
    pub fn rows(&self) -> Vec<(&'static str, Bytes)> {
        let rows = [
            ("already taken", Some(self.already_taken_bytes)),
            ("weights", Some(self.weights_bytes)),
            ("KV pool", Some(self.kv_bytes)),
            ("CUDA graphs", Some(self.graphs_bytes)),
            ("communication", Some(self.communication_bytes)),
            ("peak transients", Some(self.transients_bytes)),
            ("other", Some(self.other_bytes)),
            ("driver overhead", self.overhead_bytes),
            ("least headroom", Some(self.least_headroom_bytes)),
        ];
        rows.into_iter().filter_map(|(name, bytes)| Some((name, bytes?))).collect()
    }
}

impl Builder<'_> {
    /// By card, in the order of their starts.
    pub fn engines(&self) -> Vec<Engine> {
        let found = engines::find(self.ledger, &self.policies.default.engine_rules, Time(0));
        found.into_iter().map(|instance| self.engine(instance)).collect()
    }

    fn engine(&self, instance: Instance) -> Engine {
        let Instance { process: id, device, profile, figures, follows_another, budget } = instance;
        let (ledger, process) = (self.ledger, &self.ledger.processes[id]);
        let journal = &ledger.engines.journals[&(id, device)];
        let overhead = ledger.watch.overheads.get(&(id, device)).copied();
        let samples = ledger.watch.balances.get(&device).into_iter().flatten();
        let lived = journal.began..process.ended.unwrap_or(ledger.now);
        let sampled = samples.filter(|(at, _)| lived.contains(at)).map(|(_, sample)| sample.free);
        Engine {
            run: 0,
            engine: figures.family,
            pid: process.start.key.pid,
            name: process.name.clone(),
            device: self.uuid(device),
            started_by: process
                .started_by
                .as_ref()
                .filter(|by| !by.is_ambiguous)
                .map(|by| self.owner_name(by.span)),
            total_bytes: figures.total,
            breakdown: Breakdown {
                already_taken_bytes: profile.already_taken(figures.total, overhead),
                weights_bytes: profile.peaks[Part::Weights],
                kv_bytes: profile.peaks[Part::Kv],
                graphs_bytes: profile.peaks[Part::Graphs],
                communication_bytes: profile.peaks[Part::Communication],
                transients_bytes: profile.peaks[Part::Transients],
                other_bytes: profile.peaks[Part::Other],
                overhead_bytes: overhead,
                least_headroom_bytes: sampled.fold(journal.least_free, Bytes::min),
            },
            budget,
            follows_another,
            figures,
        }
    }
}
