//! The settings that work for an engine.

use schemars::JsonSchema;
use serde::Serialize;

use super::Family;
use crate::units::Bytes;

/// The range of one engine's memory setting. Fractions have three decimals at most.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Budget {
    pub engine: Family,
    /// The option that sets it, such as `--mem-fraction-static`.
    pub option: &'static str,
    /// The setting in question: the engine's own, or else the recommended one or the default.
    #[serde(flatten)]
    pub current: Setting,
    pub fraction_source: Source,
    /// The lowest setting that boots; null if none does.
    pub min_fraction: Option<f64>,
    /// The highest that boots and leaves `needed_slack_bytes`; null if none does.
    pub max_fraction: Option<f64>,
    /// Null if no setting works. Those of engines that share a card hold together.
    pub recommended_fraction: Option<f64>,
    /// If no setting works, how much more the card would need to have free.
    pub shortfall_bytes: Option<Bytes>,
    pub free_before_load_bytes: Bytes,
    /// All that it loads before it sizes its pool.
    pub weights_bytes: Bytes,
    /// Graphs, transients, and what the card's other engines will take.
    pub needed_slack_bytes: Bytes,
    /// Whether this is vLLM with its extensible KV cache, whose setting is only a cap.
    pub has_extensible_kv_cache: bool,
    /// What to do, in a sentence.
    pub advice: String,
    /// The sums behind the figures, a line each.
    pub arithmetic: Vec<String>,
    /// The figures that were not measured or given, a line each.
    pub assumptions: Vec<String>,
    /// A few settings, from the lowest up.
    pub table: Vec<Setting>,
}

/// What one setting gives.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Setting {
    pub fraction: f64,
    pub boots: bool,
    /// It boots, and leaves the slack that is needed.
    pub fits: bool,
    /// Zero if it does not boot.
    pub kv_bytes: Bytes,
    /// What is free once the weights and the pool are in place.
    pub slack_bytes: Bytes,
}

/// Where a setting was learnt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// `gputrace budget --fraction`.
    Given,
    /// The engine's or its launcher's.
    CommandLine,
    /// The engine's own, as it refused to start.
    Message,
    /// Worked out from the size of its pool.
    Pool,
    /// It was not seen, and the engine refused to start. This is the highest at which it would.
    Refusal,
    /// It was not seen, so this is the engine's default, or 1 if it has none.
    Default,
    Recommended,
}
