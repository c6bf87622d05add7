//! The JSON report. Fields may be added; none may change its name or meaning. See
//! `docs/reference/report.md`.

mod process;
mod test;

use std::collections::HashSet;
use std::rc::Rc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::engines::Engine;
use super::schedule::Schedule;
use super::timeline::Timeline;
use super::{Finding, Place, RunPart, Sum};
pub use crate::rules::Kind;
use crate::units::Bytes;
pub use process::*;
pub use test::*;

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
    /// One for each thing to mend or to check, with its findings. Failing ones come first.
    pub places: Vec<Place>,
    /// Failing ones first, then from the largest down.
    pub findings: Vec<Finding>,
    /// The `blind` findings, grouped as `places` are.
    #[serde(skip)]
    pub gaps: Vec<Place>,
    /// The findings that are in neither.
    #[serde(skip)]
    pub listed: Vec<Sum>,
    /// The processes of known inference engines.
    pub engines: Vec<Engine>,
    /// One for each run of `pytest --gputrace-schedule`.
    pub schedules: Vec<Schedule>,
    #[serde(skip)]
    pub timeline: Timeline,
    /// Limits of this report that do not change its verdict.
    pub notes: Vec<String>,
    /// In a report on one runner: the causes of the records that it has lost.
    #[serde(skip)]
    pub losses: Vec<String>,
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

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Origin {
    /// The innermost frame in the user's own code.
    pub site: Option<Frame>,
    /// The line that tells it from others: `site`, or its caller if `site` is in a helper that
    /// several lines call.
    pub distinct_site: Option<Frame>,
    /// In PyTorch's backward pass, the line of the forward pass that this step belongs to.
    pub forward_site: Option<Frame>,
    /// For llama.cpp, what the memory is for: `weights`, `KV cache` or `compute buffers`.
    pub purpose: Option<&'static str>,
    /// From the innermost frame out, without the interpreter's own native frames.
    pub stack: Vec<Rc<Frame>>,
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

impl Frame {
    pub fn is_users_line(&self) -> bool {
        self.is_users && self.line.is_some()
    }
}

impl Origin {
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = &Frame> {
        self.stack.iter().map(|frame| &**frame)
    }

    /// Innermost first, each once.
    pub fn users_lines(&self) -> Vec<&Frame> {
        let lines = self.frames().filter(|frame| frame.is_users_line());
        super::symbols::once_each(lines.collect(), |frame| (&frame.file, frame.line))
    }

    /// The user's line that called the function of `line`.
    pub fn caller_of(&self, line: Option<&Frame>) -> Option<&Frame> {
        let outer = self.frames().skip_while(|frame| Some(*frame) != line);
        outer.skip(1).find(|frame| frame.is_users_line())
    }
}

impl Finding {
    pub fn is_opaque_pool(&self) -> bool {
        self.reason == crate::rules::Reason::OpaquePool.name()
    }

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
