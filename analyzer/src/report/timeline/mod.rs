//! Each GPU's memory over time. Times are seconds since the first record of their run.

mod build;
mod lifetimes;
mod shares;

use serde::Serialize;

use super::Origin;
use crate::units::Bytes;

#[derive(Clone, Debug, Default)]
pub struct Timeline {
    /// In the order of the report's runs, which share no clock and no pids.
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Default)]
pub struct Run {
    /// From its first record to its last.
    pub seconds: f64,
    /// One for each of the run's processes in the report, in the same order.
    pub lifetimes: Vec<Lifetime>,
    /// In the order in which they began.
    pub intervals: Vec<Interval>,
    /// For each of the `intervals`, one for each of the `cards`. A run on one GPU has none.
    pub shares: Vec<Vec<Share>>,
    /// In the order of the GPUs' numbers.
    pub cards: Vec<Card>,
    /// One for each site of a holding.
    pub origins: Vec<Origin>,
}

#[derive(Clone, Debug)]
pub struct Lifetime {
    pub pid: u32,
    pub name: String,
    /// Its nearest ancestor among the `lifetimes`.
    pub parent: Option<usize>,
    /// The one of the `intervals` that started it.
    pub started_by: Option<usize>,
    pub from: f64,
    /// `None` if it is not known to have ended.
    pub to: Option<f64>,
    /// Whether it outlived the tests, and the last allocation on each of its GPUs. The GPU got any
    /// other process's memory back before the end of the run.
    pub has_lasted: bool,
    /// What it held at the end of the run.
    pub final_bytes: Bytes,
    /// When that was, if it freed some of it before its last record.
    pub final_seconds: Option<f64>,
}

/// One GPU's part of a test's `peak_bytes` and `leaked_bytes`.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub peak_bytes: Bytes,
    pub leaked_bytes: Bytes,
}

#[derive(Clone, Debug, Serialize)]
pub struct Interval {
    pub kind: IntervalKind,
    pub name: String,
    pub attempt: u32,
    /// Its runner's.
    pub pid: u32,
    pub from: f64,
    /// `None` if the trace ends within it.
    pub to: Option<f64>,
    /// The test failed by itself.
    pub failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum IntervalKind {
    Test,
    /// A span of the Python API.
    Section,
    /// One that is wider than a test.
    Fixture,
}

/// A figure that is zero until its first point, and stays at each point's bytes until the next.
pub type Steps = Vec<(f64, Bytes)>;

#[derive(Clone, Debug)]
pub struct Card {
    pub device: String,
    /// As this run saw them. Two runs can see one GPU differently.
    pub label: String,
    pub name: String,
    pub total_bytes: Bytes,
    pub series: Vec<Series>,
    /// NVML's figure for the whole card, where a collector sampled it.
    pub used: Steps,
    /// The parts of `used` that are not traced: the driver's overhead, processes outside the run,
    /// and the unexplained rest.
    pub untraced: [Steps; 3],
    pub failures: Vec<Failure>,
    /// The blocks that took the most room for the longest, oldest first.
    pub holdings: Vec<Holding>,
    /// Within so short a time, only the highest and lowest sums of the series are kept.
    pub resolution_seconds: f64,
}

/// One process on one card. The sum of a card's series reaches each of the card's peaks.
#[derive(Clone, Debug)]
pub struct Series {
    /// Among the `lifetimes`.
    pub process: usize,
    pub allocated: Steps,
    /// Idle in the driver's pools, and no part of `allocated`.
    pub cached: Steps,
    /// PyTorch's tensors, which lie within `allocated`.
    pub tensors: Steps,
    /// The part of `allocated` that is PyTorch's: its tensors and its idle cache.
    pub reserved: Steps,
}

/// An allocation that ran out of memory for good: the first of its process, site and test.
#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    pub at: f64,
    pub bytes: Bytes,
    /// Among the `lifetimes` and the `intervals`.
    pub process: usize,
    pub interval: Option<usize>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Holding {
    pub from: f64,
    pub to: Option<f64>,
    pub bytes: Bytes,
    pub is_tensor: bool,
    /// PyTorch took it from the driver, and any tensors within it are holdings too.
    pub is_segment: bool,
    /// Among the `lifetimes`, the `intervals` and the `origins`.
    pub process: usize,
    pub interval: Option<usize>,
    pub origin: usize,
}

impl Timeline {
    pub fn merge(&mut self, other: Self) {
        self.runs.extend(other.runs);
    }
}
