//! The JSON report. Fields may be added; none may change its name or meaning. See `docs/report.md`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::engines::Engine;
use super::timeline::Timeline;
use super::{Finding, RunPart};
pub use crate::rules::Kind;
use crate::units::Bytes;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Report {
    pub schema: u32,
    pub simulated: bool,
    pub verdict: Verdict,
    /// Each machine's part of each run. Pids and times mean the same only within one.
    pub runs: Vec<RunPart>,
    pub devices: Vec<Device>,
    pub processes: Vec<Process>,
    pub tests: Vec<Test>,
    pub findings: Vec<Finding>,
    pub engines: Vec<Engine>,
    #[serde(skip)]
    pub timeline: Timeline,
    /// Limits of this report that do not change its verdict.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Clean,
    Findings,
    Incomplete,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Device {
    /// Its place in `runs`.
    pub run: usize,
    pub uuid: String,
    pub index: u32,
    pub name: String,
    pub total_bytes: Bytes,
    pub peak_bytes: Bytes,
    /// What living processes held at the end of the trace.
    pub held_bytes: Bytes,
    /// The sample in which the card was fullest, and the last one.
    pub fullest: Option<Balance>,
    pub last: Option<Balance>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Balance {
    pub used_bytes: Bytes,
    pub free_bytes: Bytes,
    pub total_bytes: Bytes,
    pub traced_bytes: Bytes,
    pub overhead_bytes: Bytes,
    pub foreign_bytes: Bytes,
    pub unexplained_bytes: i64,
    pub unmatched_bytes: Bytes,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Process {
    /// Its place in `runs`.
    pub run: usize,
    pub pid: u32,
    pub parent_pid: u32,
    pub name: String,
    pub host: String,
    /// The parent first.
    pub ancestors: Vec<Ancestor>,
    pub started_by: Option<String>,
    pub ended: bool,
    pub held_bytes: Bytes,
    pub peak_bytes: Bytes,
    pub pinned_host_bytes: Bytes,
    pub imported_bytes: Bytes,
    pub devices: Vec<ProcessDevice>,
    pub sites: Vec<Site>,
    pub pinned_host_sites: Vec<Site>,
    pub tensor_sites: Vec<Site>,
    pub fragments: Vec<Fragment>,
    pub overheads: Vec<Overhead>,
    pub failed_calls: Vec<FailedCall>,
    pub memory_queries: Vec<MemoryQuery>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Ancestor {
    pub pid: u32,
    pub name: String,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ProcessDevice {
    pub device: String,
    pub held_bytes: Bytes,
    pub peak_bytes: Bytes,
    pub managed_bytes: Bytes,
    pub cached_bytes: Bytes,
    pub contexts: u64,
    pub overhead_bytes: Option<Bytes>,
    pub pytorch: Option<TorchUse>,
    pub pytorch_peak: Option<TorchUse>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct TorchUse {
    pub allocated_bytes: Bytes,
    pub reserved_bytes: Bytes,
    pub free_in_cache_bytes: Bytes,
}

/// A large segment of PyTorch's cache, and the small tensors that pin it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Fragment {
    pub device: Option<String>,
    pub segment_bytes: Bytes,
    pub unused_bytes: Bytes,
    pub tensor_count: usize,
    /// The largest few.
    pub tensors: Vec<Tensor>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Tensor {
    pub bytes: Bytes,
    #[serde(flatten)]
    pub origin: Origin,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Site {
    pub device: Option<String>,
    pub held_bytes: Bytes,
    pub bytes_at_peak: Bytes,
    pub freed_with_context_bytes: Bytes,
    pub held_allocations: u64,
    pub total_allocations: u64,
    pub is_pytorch: bool,
    pub thread: u32,
    /// Of its first allocation, since the run's first record.
    pub first_seconds: f64,
    #[serde(flatten)]
    pub origin: Origin,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Origin {
    /// The innermost frame in the user's own code.
    pub site: Option<Frame>,
    pub stack: Vec<Frame>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Frame {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The executable or library of a native frame.
    pub module: Option<String>,
    /// The line's text, for the user's own code.
    pub source: Option<String>,
    pub is_users: bool,
}

/// Calls of one kind from one site.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Calls {
    pub device: Option<String>,
    pub test: Option<String>,
    pub count: u64,
    #[serde(flatten)]
    pub origin: Origin,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Overhead {
    pub cause: &'static str,
    #[serde(flatten)]
    pub calls: Calls,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct FailedCall {
    pub call: String,
    pub result: i32,
    pub out_of_memory: bool,
    /// Its pool empties its cache and tries again, so it is no failure for good.
    pub retried: bool,
    pub bytes: Bytes,
    #[serde(flatten)]
    pub calls: Calls,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct MemoryQuery {
    pub free_bytes: Bytes,
    pub total_bytes: Bytes,
    #[serde(flatten)]
    pub calls: Calls,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Test {
    /// Its place in `runs`.
    pub run: usize,
    pub id: String,
    /// From 1; a rerun is listed again.
    pub attempt: u32,
    /// The test that a span of the Python API lies in.
    pub within: Option<String>,
    pub pid: u32,
    pub seconds: Option<f64>,
    pub peak_bytes: Bytes,
    pub leaked_bytes: Bytes,
    pub devices: Vec<TestDevice>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct TestDevice {
    pub device: String,
    pub before_bytes: Bytes,
    pub peak_bytes: Bytes,
    pub after_bytes: Bytes,
    /// NVML's figures, where a collector took them.
    pub card_before: Option<CardUse>,
    pub card_peak: Option<CardUse>,
    pub card_after: Option<CardUse>,
    pub pytorch_before: Option<TorchUse>,
    pub pytorch_peak: Option<TorchUse>,
    pub pytorch_after: Option<TorchUse>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct CardUse {
    pub used_bytes: Bytes,
    pub free_bytes: Bytes,
    pub total_bytes: Bytes,
}

impl Finding {
    /// A test's id, or `fixture NAME`.
    pub fn owner(&self) -> Option<String> {
        self.test.clone().or_else(|| Some(format!("fixture {}", self.fixture.as_ref()?)))
    }

    /// Whether it is memory that was left behind: a leak, failing or not, or an orphan.
    pub fn is_left(&self) -> bool {
        matches!(self.kind, Kind::Leak | Kind::Orphan)
    }
}

impl Verdict {
    pub fn of(findings: &[Finding]) -> Self {
        match () {
            () if findings.iter().any(|finding| finding.fails) => Self::Findings,
            () if findings.iter().any(|finding| finding.kind == Kind::Blind) => Self::Incomplete,
            () => Self::Clean,
        }
    }
}

impl Report {
    /// Those that did not finish, or of which something was not seen.
    pub fn tests_with_gaps(&self) -> std::collections::HashSet<&str> {
        let gaps = self.findings.iter().filter(|finding| finding.kind == Kind::Blind);
        gaps.filter_map(|finding| finding.test.as_deref()).collect()
    }

    /// `GPU 0`, for a UUID.
    pub fn label(&self, uuid: &str) -> String {
        let device = self.devices.iter().find(|device| device.uuid == uuid);
        device.map_or_else(
            || uuid.to_owned(),
            |device| match self.has_several_hosts() {
                true => format!("GPU {} of {}", device.index, self.runs[device.run].host),
                false => format!("GPU {}", device.index),
            },
        )
    }
}
