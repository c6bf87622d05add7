//! An out-of-memory failure, as the report gives it.

use schemars::JsonSchema;
use serde::Serialize;

use super::engines::Budget;
use crate::units::Bytes;

/// One failure. The finding's `bytes` is what was asked for, its `reason` is the cause, and
/// `total_bytes = free_bytes + its holders + overhead_bytes + unexplained_bytes`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Oom {
    /// The instant, in seconds since the run's first record.
    pub seconds: f64,
    /// The driver's call or `PyTorch`; null for an engine that refused to start.
    pub call: Option<String>,
    /// How many times the request failed there. The figures are those of the first.
    pub count: u64,
    pub total_bytes: Bytes,
    pub free_bytes: Bytes,
    /// Whether the driver gave `free_bytes` at that instant. If not, it comes from the books.
    pub free_is_measured: bool,
    /// The driver's own memory in the run's processes, as last sampled.
    pub overhead_bytes: Bytes,
    /// The rest, such as contexts that were not sampled. Negative if the books had more than the card.
    pub unexplained_bytes: i64,
    /// The cause, in a sentence. It is also the first of the finding's `details`.
    pub cause: String,
    /// What the holders that have `is_culprit` held.
    pub culprit_bytes: Bytes,
    /// Whether the request would have fitted without them; null with no culprit or no known size.
    pub would_have_fitted: Option<bool>,
    /// Whether another finding lists this one among its `victims`.
    pub is_under_cause: bool,
    /// The settings that would work, if the process is a known engine.
    pub budget: Option<Budget>,
}

/// A failure that a finding's memory caused. Each is also an `oom` finding of its own.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Victim {
    pub test: Option<String>,
    pub pid: u32,
    /// What it asked for, and what was free.
    pub bytes: Bytes,
    pub free_bytes: Bytes,
    /// Since the run's first record.
    pub seconds: f64,
    pub would_have_fitted: Option<bool>,
}
