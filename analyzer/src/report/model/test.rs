//! A test in the JSON report.

use schemars::JsonSchema;
use serde::Serialize;

use super::TorchUse;
use crate::units::Bytes;

/// A test, or a span of the Python API.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Test {
    /// Its place in `runs`.
    pub run: usize,
    /// As its runner names it.
    pub id: String,
    /// From 1; a rerun is listed again.
    pub attempt: u32,
    /// The test that a span of the Python API lies in.
    pub within: Option<String>,
    /// Its runner's.
    pub pid: u32,
    /// Whether it was seen to fail by itself. A skip or an expected failure does not count.
    pub failed: bool,
    /// Whether it was seen to end in an exception: a failure, a skip or an expected failure.
    pub raised: bool,
    /// Its length; null if the trace ends within it.
    pub seconds: Option<f64>,
    /// The most that its own allocations held at once, with its tensors in the place of PyTorch's
    /// segments.
    pub peak_bytes: Bytes,
    /// The sum of what it left, failing or not.
    pub leaked_bytes: Bytes,
    pub devices: Vec<TestDevice>,
}

/// One GPU around one test, over all of the run's processes.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct TestDevice {
    pub device: String,
    /// As the test began.
    pub before_bytes: Bytes,
    pub peak_bytes: Bytes,
    /// As its scope ended.
    pub after_bytes: Bytes,
    /// NVML's figures, where a collector took them.
    pub card_before: Option<CardUse>,
    pub card_peak: Option<CardUse>,
    pub card_after: Option<CardUse>,
    /// PyTorch's figures, where its tensors were seen.
    pub pytorch_before: Option<TorchUse>,
    pub pytorch_peak: Option<TorchUse>,
    pub pytorch_after: Option<TorchUse>,
}

/// The whole GPU, as NVML sampled it.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct CardUse {
    pub used_bytes: Bytes,
    pub free_bytes: Bytes,
    pub total_bytes: Bytes,
}
