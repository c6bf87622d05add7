//! Places to mend. A finding is one test's memory at one line in one process, so one mistake can
//! make many findings. A place gathers them, and is what a reader is shown.
//!
//! `clues` notes what each finding has in common with others, `grouping` decides which belong
//! together, and `entry` says each group once.

mod clues;
mod entry;
mod grouping;
mod parts;
mod storing;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::Serialize;

use super::oom::Victim;
use super::orphans::Held;
use super::{Finding, Frame, Kind, Report};
use crate::units::Bytes;
pub(super) use clues::{Clues, KnownCallers, Phrase};

/// One thing to mend, whichever tests, processes, GPUs or runs it showed in.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Place {
    /// That of its first finding, as is `reason`.
    pub kind: Kind,
    pub reason: &'static str,
    /// Whether it fails the run.
    pub fails: bool,
    pub message: String,
    /// The sum of its findings. For an `oom` it is the largest request, and for a `peak` the highest.
    pub bytes: Bytes,
    pub allocations: u64,
    pub are_tensors: bool,
    /// `bytes` on each GPU, the largest first.
    pub devices: Vec<Held>,
    /// The tests of its findings.
    pub tests: Vec<String>,
    /// The line that stores it into its holder, if that is another than `site`. It is then the one
    /// to mend.
    pub stored_at: Option<Frame>,
    /// The line to mend. It is a library's line only where the stack has none of the user's.
    pub site: Option<Frame>,
    /// What happened at `site`, such as `allocated at`.
    pub site_label: &'static str,
    /// The user's lines through which `site` reached the allocator, outermost first.
    pub through: Vec<Frame>,
    /// The user's lines that led to `site` in all its findings, innermost first.
    pub callers: Vec<Frame>,
    /// The lines that allocated it, the largest first; at most 20.
    pub lines: Vec<Line>,
    /// For an inference engine: what its memory is for. The parts sum to `bytes`.
    pub parts: Vec<Part>,
    /// What a search of the Python heap found to hold it, a line each.
    pub held_by: Vec<String>,
    /// All else that a reader is told, a line each. They include `held_by` and `parts`.
    pub details: Vec<String>,
    /// The allocations that failed because of it, the earliest first.
    pub victims: Vec<Victim>,
    /// What came of it, a line each: who ran out of memory, and who died of that.
    pub effects: Vec<String>,
    pub fix: Option<String>,
    /// Indexes into the report's `findings`. The first is the one that matters most.
    pub findings: Vec<usize>,
    /// The indexes of the `oom` findings that are its `victims`.
    pub victim_findings: Vec<usize>,
}

/// What one line of a place allocated.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "PlaceLine")]
pub struct Line {
    pub site: Frame,
    pub bytes: Bytes,
    pub allocations: u64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "PlacePart")]
pub struct Part {
    /// `KV cache`, `weights`, `CUDA graphs`, `compute buffers` or `other`.
    pub name: &'static str,
    pub bytes: Bytes,
}

/// The places of those findings that are wanted: failing ones first, then from the largest down.
pub fn of(findings: &[Finding], is_wanted: impl Fn(&Finding) -> bool) -> Vec<Place> {
    let groups = grouping::groups(findings, is_wanted);
    let mut places: Vec<_> = groups.iter().map(entry::of).collect();
    places.sort_by_key(|place| Reverse((place.fails, place.bytes)));
    places
}

impl Place {
    pub fn line_to_mend(&self) -> Option<&Frame> {
        self.stored_at.as_ref().or(self.site.as_ref())
    }

    /// Whether its tests simply need more than the GPU has.
    pub fn is_too_big(&self) -> bool {
        !self.fails && !self.tests.is_empty() && self.reason == grouping::TOO_MUCH
    }
}

impl Report {
    /// In the order in which a reader is shown them: those that fail, the gaps, and the rest.
    pub fn entries(&self) -> impl Iterator<Item = &Place> {
        let (failing, others) = self.places.split_at(self.places.partition_point(|it| it.fails));
        failing.iter().chain(&self.gaps).chain(others)
    }

    /// To be called whenever `findings` has changed.
    pub(super) fn find_places(&mut self) {
        let is_place = |it: &Finding| it.kind != Kind::Blind && (it.urgent || it.kind == Kind::Oom);
        self.places = of(&self.findings, is_place);
        self.gaps = of(&self.findings, |finding| finding.kind == Kind::Blind);
        self.listed = super::listed::sums(&self.findings);
    }
}
