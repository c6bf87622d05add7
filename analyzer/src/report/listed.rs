//! The findings that need no action, summed by their reason.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Serialize;

use super::{Finding, Kind};
use crate::units::{Bytes, count};

#[derive(Clone, Debug, Serialize)]
pub struct Sum {
    pub kind: Kind,
    pub reason: &'static str,
    pub message: String,
    /// Every run that uses a GPU has such memory, so its single findings say nothing more.
    pub is_routine: bool,
    /// Indexes into the report's `findings`, the largest first.
    pub findings: Vec<usize>,
}

pub(super) fn sums(findings: &[Finding]) -> Vec<Sum> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for (index, finding) in findings.iter().enumerate() {
        if !finding.urgent && finding.kind != Kind::Oom {
            by_reason.entry((finding.kind, finding.reason)).or_default().push(index);
        }
    }
    let sums = by_reason.into_iter().map(|((kind, reason), indexes)| Sum {
        kind,
        reason,
        message: message(&indexes.iter().map(|index| &findings[*index]).collect::<Vec<_>>()),
        is_routine: ["cache", "context", "workspace", "communicator"].contains(&reason),
        findings: indexes,
    });
    let mut sums: Vec<_> = sums.collect();
    sums.sort_by_key(|sum| sum.is_routine);
    sums
}

fn message(findings: &[&Finding]) -> String {
    let first = findings[0];
    let (mut by_owner, mut by_process) = (HashMap::default(), HashMap::default());
    for finding @ Finding { run, clues, pid, .. } in findings {
        *by_owner.entry(&clues.owner).or_insert(Bytes::ZERO) += finding.bytes;
        *by_process.entry((run, pid)).or_insert(Bytes::ZERO) += finding.bytes;
    }
    let total: Bytes = by_owner.values().copied().sum();
    let processes = count(by_process.len(), "process");
    let who = match by_owner.len() {
        1 if first.clues.owner.is_empty() => processes.clone(),
        1 => first.clues.owner.clone(),
        several if findings.iter().all(|it| it.test.is_some()) => count(several, "test"),
        several => format!("{several} tests and fixtures"),
    };
    match first.reason {
        "cache" => format!("Memory pools in {processes} kept freed memory for reuse."),
        "context" => format!("{processes} made a CUDA context."),
        _ if findings.len() == 1 => first.message.clone(),
        "allowed" if first.kind == Kind::Growth => {
            format!("{total} grew at {}, as the settings allow.", count(findings.len(), "place"))
        }
        _ if first.kind == Kind::Growth => {
            format!("{total} grew at {}, but may be no leak.", count(findings.len(), "place"))
        }
        "small" => format!("{total} was left by {who}, in amounts too small to fail a test."),
        "replaced" => format!("{who} replaced memory that earlier tests had left; nothing grew."),
        "warm-up" => format!("{total} was added by {who} as a warm-up."),
        "until-exit" => format!("{total} was held by imports or session fixtures to the end."),
        "traceback" => format!("{total} outlived {who} only in the tracebacks of failures."),
        "shared" => format!("{total} was kept by {processes} that several tests share."),
        "allowed" => format!("{total} was left by {who}, as a marker or the settings allow."),
        "baseline" => format!("{total} was left by {who}, as the baseline lists."),
        "late" => format!("{total} was released by other processes just after the end of {who}."),
        "slow-return" => format!("{total} was slow to come back from the processes of {who}."),
        "cycle" => {
            format!("{total} outlived {who} in reference cycles, until Python collected them.")
        }
        "opaque-pool" => format!("{total} went into pools whose contents gputrace cannot see."),
        "workspace" => format!("{total} became workspaces of CUDA's libraries."),
        "communicator" => format!("{total} went into communicators."),
        "foreign" => format!("{processes} outside this run held up to {total}."),
        _ => format!("{} And {} more.", first.message, findings.len() - 1),
    }
}
