//! What was not seen. Any of these keeps a run from being called clean.

use gputrace_format::{Loss, Unseen};

use super::{Finding, Reason};
use crate::ledger::{Gap, Ledger, SpanKind};
use crate::settings::{Settings, node};
use crate::units::{Bytes, count};

const UPGRADE: &str = "upgrade gputrace";
const SPARE: &str =
    "keep whatever signals processes by name, or frees host memory, away from gputrace";

pub fn blind(sentence: String, fix: &str) -> Finding {
    Finding { words: Some((sentence, fix.to_owned())), ..Finding::new(Reason::Unseen) }
}

pub(super) fn find(ledger: &Ledger, settings: &Settings) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (process, gap) in &ledger.gaps {
        let who = process.map(|id| ledger.processes[id].to_string()).unwrap_or_default();
        findings.push(Finding { process: *process, ..of_gap(&who, gap) });
    }
    for (id, span) in ledger.spans.iter().filter(|(_, span)| span.kind == SpanKind::Test) {
        // A test with a process of its own loses nothing by that process's end.
        if span.ended.is_none() || !(span.finished || span.is_isolated) {
            let sentence = format!(
                "{} did not finish within the trace, so what it left is not known.",
                span.name
            );
            let fix = "let the run finish; if it is over, its runner was killed or interrupted";
            let pid = Some(ledger.runners[span.runner].identity.1.pid);
            findings.push(Finding { span: Some(id), pid, ..blind(sentence, fix) });
        }
    }
    for (&(pid, device), other) in
        ledger.watch.others.iter().filter(|(_, other)| other.is_descendant)
    {
        let sentence = format!(
            "pid {pid} ({}) was started by this run and held {} on the GPU, but is not traced.",
            other.name, other.peak
        );
        let fix = "pass LD_PRELOAD and GPUTRACE_DIR on to it, or use --follow-exec (GPUTRACE_FOLLOW_EXEC=1)";
        let (pid, device) = (Some(pid), Some(device));
        findings.push(Finding {
            bytes: other.peak,
            pid,
            device,
            span: other.during,
            ..blind(sentence, fix)
        });
    }
    for (&(id, device), &bytes) in &ledger.watch.overheads {
        if bytes > settings.max_overhead && bytes != Bytes::ZERO {
            let (who, allowance) = (ledger.processes[id].to_string(), settings.max_overhead);
            let sentence = format!(
                "The card counted {bytes} more for {who} than was traced; the driver's own allowance is {allowance}."
            );
            let fix = "if that is loaded code or kernels' local memory, raise max-overhead";
            findings.push(Finding {
                bytes,
                process: Some(id),
                device: Some(device),
                ..blind(sentence, fix)
            });
        }
    }
    let mut nodes = ledger.processes.values().map(|process| node::of(&process.start.variables));
    findings.extend(nodes.find_map(Result::err).map(|cause| {
        blind(format!("{cause}, so a missing node would not show."), "correct the variable")
    }));
    findings
}

fn of_gap(who: &str, gap: &Gap) -> Finding {
    match gap {
        Gap::Unreadable(what) => blind(
            format!("Part of the run is missing: {what}."),
            "copy the run again, whole; or check its folder's space and permissions",
        ),
        Gap::Dropped(records) => blind(
            format!("{who} stopped recording and missed {}.", count(*records, "record")),
            "check the run directory's space and the file-size limit, or raise GPUTRACE_RUN_MIB",
        ),
        Gap::Damaged(damage) => blind(
            format!("The log of {who} {damage}, and the rest of it is lost."),
            "copy the run again, whole",
        ),
        Gap::Unseen(Unseen::NewerSignature { call }) => blind(
            format!(
                "{who} looked up {call}, whose signature is unknown, so its calls are not recorded."
            ),
            UPGRADE,
        ),
        Gap::Unseen(Unseen::TooManyRoutes { call }) => blind(
            format!(
                "{who} got {call} from more libraries than can be followed, so some calls are not recorded."
            ),
            "preload fewer CUDA hooks",
        ),
        Gap::Unseen(Unseen::ArrayFormat { format }) => blind(
            format!("{who} made an array in format {format:#x}, whose size is unknown."),
            UPGRADE,
        ),
        Gap::Unseen(Unseen::TensorTotals { ours, theirs }) => blind(
            format!(
                "The tensors of {who} added up to {ours} bytes where PyTorch counted {theirs}, so from then on its pool is opaque."
            ),
            UPGRADE,
        ),
        Gap::Unseen(Unseen::TensorVolume) => blind(
            format!(
                "The tensors of {who} filled their share of the run's size, so from then on its pool is opaque."
            ),
            "raise GPUTRACE_RUN_MIB, or set GPUTRACE_TENSOR_MIB=0 to trace at the driver only",
        ),
        Gap::Lost(Loss::Collector) => blind(
            "The collector ended or stopped answering, so the cards were not sampled from then on."
                .to_owned(),
            SPARE,
        ),
        Gap::Lapse(lapse) => blind(
            format!(
                "The collector stood still, so the cards were not sampled for {} s.",
                lapse.as_secs()
            ),
            SPARE,
        ),
        Gap::Lost(Loss::Folder) => blind(
            "The run's folder was deleted while it ran, with all that had been recorded."
                .to_owned(),
            "name a folder that the tests do not clean, with --dir or GPUTRACE_DIR",
        ),
        Gap::Mark => blind(
            format!("{who} marked a boundary in a way that this gputrace cannot read."),
            UPGRADE,
        ),
    }
}
