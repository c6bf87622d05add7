//! The JSON report. Fields may be added; none may change its name or meaning. See `docs/report.md`.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::engines::Engine;
use super::timeline::Timeline;
use super::{Finding, RunPart};
pub use crate::rules::Kind;
use crate::units::Bytes;

/// What gputrace found. Sizes are in bytes, and count traced device allocations unless their name
/// says otherwise.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(title = "gputrace report")]
pub struct Report {
    /// The version of this layout. Later releases add fields and kinds, and keep these.
    #[schemars(extend("const" = 1))]
    pub schema: u32,
    /// Whether the run used the simulator.
    pub simulated: bool,
    /// `findings` if any fails, or else `incomplete` if any is `blind`.
    pub verdict: Verdict,
    /// Each machine's part of each run. Pids and times mean the same only within one.
    pub runs: Vec<RunPart>,
    /// The cards and MIG slices.
    pub devices: Vec<Device>,
    /// A process that called `exec` is listed for each program that used the GPU.
    pub processes: Vec<Process>,
    /// In the order in which they began.
    pub tests: Vec<Test>,
    /// Failing ones first, then from the largest down.
    pub findings: Vec<Finding>,
    /// The processes of known inference engines.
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

/// A card, or a MIG slice.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Device {
    /// Its place in `runs`.
    pub run: usize,
    /// What each `device` field holds.
    pub uuid: String,
    /// As `nvidia-smi` counts.
    pub index: u32,
    pub name: String,
    pub total_bytes: Bytes,
    /// The most that the run's processes held at once.
    pub peak_bytes: Bytes,
    /// What living processes held at the end of the trace.
    pub held_bytes: Bytes,
    /// The sample in which the card was fullest, and the last one.
    pub fullest: Option<Balance>,
    pub last: Option<Balance>,
}

/// A sample of NVML's: used = traced + overhead + foreign + unexplained.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Balance {
    pub used_bytes: Bytes,
    pub free_bytes: Bytes,
    pub total_bytes: Bytes,
    /// The run's allocations and caches, without managed memory.
    pub traced_bytes: Bytes,
    /// The driver's own in the run's processes: contexts, code and rounding.
    pub overhead_bytes: Bytes,
    /// Held by processes outside the run.
    pub foreign_bytes: Bytes,
    /// The rest, which may be negative.
    pub unexplained_bytes: i64,
    /// The part of that which NVML listed under pids that are unknown here.
    pub unmatched_bytes: Bytes,
}

/// One traced program.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Process {
    /// Its place in `runs`.
    pub run: usize,
    pub pid: u32,
    /// At its birth.
    pub parent_pid: u32,
    /// Its latest, with secrets masked.
    pub name: String,
    pub host: String,
    /// The parent first.
    pub ancestors: Vec<Ancestor>,
    /// The test or fixture that was running at its birth.
    pub started_by: Option<String>,
    /// Whether it is known to have ended.
    pub ended: bool,
    /// At its last record.
    pub held_bytes: Bytes,
    /// The most that it held at once, on all cards together.
    pub peak_bytes: Bytes,
    /// No part of `held_bytes`.
    pub pinned_host_bytes: Bytes,
    /// Others' memory that it has open. No part of `held_bytes`.
    pub imported_bytes: Bytes,
    pub devices: Vec<ProcessDevice>,
    /// They sum to `held_bytes`. The largest is first.
    pub sites: Vec<Site>,
    /// They sum to `pinned_host_bytes`.
    pub pinned_host_sites: Vec<Site>,
    /// PyTorch's tensors, which lie within the `sites` that have `is_pytorch`.
    pub tensor_sites: Vec<Site>,
    /// The worst that were seen.
    pub fragments: Vec<Fragment>,
    /// Calls that cost memory of unknown size.
    pub overheads: Vec<Overhead>,
    /// Calls that were refused.
    pub failed_calls: Vec<FailedCall>,
    /// What `cuMemGetInfo` last told each site.
    pub memory_queries: Vec<MemoryQuery>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Ancestor {
    pub pid: u32,
    pub name: String,
}

/// One process on one card.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ProcessDevice {
    pub device: String,
    /// At its last record.
    pub held_bytes: Bytes,
    pub peak_bytes: Bytes,
    /// The part of `held_bytes` that is managed memory.
    pub managed_bytes: Bytes,
    /// Idle in the driver's pools. No part of `held_bytes`.
    pub cached_bytes: Bytes,
    /// How many it had at its last record.
    pub contexts: u64,
    /// The driver's own; null if the process was not sampled.
    pub overhead_bytes: Option<Bytes>,
    /// At its last record; null where no tensor was seen.
    pub pytorch: Option<TorchUse>,
    /// The most that was allocated, and the most that was reserved.
    pub pytorch_peak: Option<TorchUse>,
}

/// The figures of PyTorch's caching allocator.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct TorchUse {
    pub allocated_bytes: Bytes,
    pub reserved_bytes: Bytes,
    /// Reserved and not allocated.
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

/// The allocations on one card whose stacks pass through the same lines of the user's code.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Site {
    /// Null for the host.
    pub device: Option<String>,
    /// At the process's last record.
    pub held_bytes: Bytes,
    /// At the process's peak.
    pub bytes_at_peak: Bytes,
    /// Never freed, but gone with their context.
    pub freed_with_context_bytes: Bytes,
    /// How many make up `held_bytes`.
    pub held_allocations: u64,
    /// How many it ever made.
    pub total_allocations: u64,
    /// Whether PyTorch's allocator made them.
    pub is_pytorch: bool,
    /// Of its largest allocation, as is its stack.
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
    /// From the innermost frame out, without the interpreter's own native frames.
    pub stack: Vec<Frame>,
}

/// One call of a stack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Frame {
    /// `FILE+0xADDRESS` where no name is known.
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The executable or library of a native frame.
    pub module: Option<String>,
    /// The line's text, for the user's own code.
    pub source: Option<String>,
    /// Whether it is in the user's own code, and not a library's or a test runner's.
    pub is_users: bool,
}

/// Calls of one kind from one site.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Calls {
    pub device: Option<String>,
    /// The test that was running.
    pub test: Option<String>,
    pub count: u64,
    #[serde(flatten)]
    pub origin: Origin,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Overhead {
    /// `context`, `green-context`, `code`, `limit` or `graph`.
    pub cause: &'static str,
    #[serde(flatten)]
    pub calls: Calls,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct FailedCall {
    pub call: String,
    /// The driver's error code.
    pub result: i32,
    pub out_of_memory: bool,
    /// Its pool empties its cache and tries again, so it is no failure for good.
    pub retried: bool,
    /// The most that was asked for.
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
    /// Its length; null if the trace ends within it.
    pub seconds: Option<f64>,
    /// The most that its own allocations held at once, with its tensors in the place of PyTorch's
    /// segments.
    pub peak_bytes: Bytes,
    /// The sum of what it left, failing or not.
    pub leaked_bytes: Bytes,
    pub devices: Vec<TestDevice>,
}

/// One card around one test, over all of the run's processes.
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

/// The whole card, as NVML sampled it.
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
    pub fn tests_with_gaps(&self) -> HashSet<&str> {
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
