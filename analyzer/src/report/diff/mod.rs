//! What changed between two reports. Fields may be added; none may change its name or meaning.

mod compare;
mod moved;

use schemars::JsonSchema;
use serde::Serialize;

use super::Verdict;
use crate::units::Bytes;
pub use compare::Tolerance;

/// What changed from one run to another. Each list has its regressions first, and then the largest
/// changes.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(title = "gputrace diff")]
pub struct Diff {
    /// The version of this layout.
    #[schemars(extend("const" = 1))]
    pub schema: u32,
    /// Whether either run used the simulator.
    pub simulated: bool,
    pub old_verdict: Verdict,
    pub new_verdict: Verdict,
    /// Whether the new run has no `blind` finding.
    pub is_complete: bool,
    /// How many entries have `is_regression`.
    pub regressions: usize,
    /// How many tests finished in both runs.
    pub common_tests: usize,
    /// Each leak that fails in either run, or would without a baseline.
    pub leaks: Vec<Leak>,
    /// The peak of the fullest card, if it changed. It is a regression only with no tests.
    pub peak: Option<Change>,
    /// The tests of both runs whose `peak_bytes` changed.
    pub tests: Vec<TestPeak>,
    /// The sites whose `bytes_at_peak` changed, in the process that had the most. None is a
    /// regression.
    pub sites: Vec<SitePeak>,
    /// Limits of this comparison.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Change {
    pub status: Status,
    pub is_regression: bool,
    pub old_bytes: Bytes,
    pub new_bytes: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Only in the new run.
    New,
    Grown,
    Shrunk,
    /// Within the tolerance.
    Same,
    /// A leak that the new run could have shown, and does not have.
    Mended,
    /// A leak whose test did not finish in the new run, or that a gap in it may hide.
    Unknown,
}

/// It has no folder, and is compared without its line, so it survives edits and other checkouts.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "Place")]
pub struct SourceLine {
    /// The name of the source file, or of the library if that is not known. Empty with no stack.
    pub file: String,
    pub function: String,
    /// Of its largest part, in the new run if that has it.
    pub line: Option<u32>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Leak {
    /// A test's id, or `fixture NAME`. For a place that other tests reached first in the old run, the
    /// one that left the most there in the new run.
    pub owner: Option<String>,
    #[serde(flatten)]
    pub place: SourceLine,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct TestPeak {
    pub id: String,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct SitePeak {
    #[serde(flatten)]
    pub place: SourceLine,
    /// Whether it is among `tensor_sites`, which lie within the other sites.
    pub are_tensors: bool,
    #[serde(flatten)]
    pub change: Change,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Grown => "grown",
            Self::Shrunk => "shrunk",
            Self::Same => "same",
            Self::Mended => "mended",
            Self::Unknown => "unknown",
        }
    }
}
