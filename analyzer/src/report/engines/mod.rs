//! Each engine's breakdown and budget.

use schemars::JsonSchema;
use serde::Serialize;

use super::Builder;
pub use crate::engines::{Budget, Family};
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
    pub fn engines(&self) -> Vec<Engine> {
        Vec::new()
    }
}
