//! What was not seen, in words.

use gputrace_format::{Loss, Unseen};

use super::Builder;
use super::wording::Words;
use crate::ledger::Gap;
use crate::rules::{Blind, Finding};
use crate::units::count;

const UPGRADE: &str = "upgrade gputrace";
const SPARE: &str = "make sure that nothing stops or kills gputrace's background process, such as a `pkill` or the kernel's OOM killer";

pub fn words(builder: &Builder, found: &Finding, blind: &Blind) -> Words {
    let (ledger, bytes) = (builder.ledger, found.bytes);
    let who = found.process.map(|id| ledger.processes[id].to_string()).unwrap_or_default();
    let test = found.span.map(|span| ledger.scopes[span].name.as_str());
    match blind {
        Blind::Gap(gap) => of_gap(&who, gap),
        Blind::Lapse(lapse) => Words::brief(
            format!(
                "The collector, gputrace's background process, stood still, so the GPUs were not sampled for {} s.",
                lapse.as_secs()
            ),
            SPARE,
        ),
        Blind::UnfinishedTest => Words::brief(
            format!(
                "{} did not finish within the trace, so what it left is not known.",
                test.unwrap_or_default()
            ),
            "if the run is still going, let it finish; if not, find out why the test runner ended in this test",
        ),
        Blind::UnfinishedSuite { pid, is_worker } => {
            let whose = if *is_worker { "that gave its tests to" } else { "of" };
            let last = test.map(|test| format!(" Its last test in the trace is {test}."));
            let message = format!(
                "The test session {whose} pid {pid} never ended, so some tests may not have run or been judged.{}",
                last.unwrap_or_default()
            );
            let fix = "if the run is still going, let it finish; if not, find out why the test runner ended early, such as a time-out";
            Words::brief(message, fix)
        }
        Blind::Untraced { pid, name } => Words::brief(
            format!(
                "pid {pid} ({name}) was started by this run and held {bytes} on the GPU, but is not traced."
            ),
            "pass LD_PRELOAD and GPUTRACE_DIR on to it, or use --follow-exec (GPUTRACE_FOLLOW_EXEC=1)",
        ),
        Blind::Overhead { allowance } => Words::brief(
            format!(
                "NVML counted {bytes} more for {who} than was traced, and max-overhead allows the driver {allowance}."
            ),
            "if that is loaded code or kernels' local memory, raise max-overhead",
        ),
        Blind::NodeVariable(cause) => Words::brief(
            format!("{cause}, so a missing node would not show."),
            "correct the variable",
        ),
        Blind::MissingNode(which) => Words::brief(
            format!("A node is missing from the report: {which}."),
            "name every node's run; to judge fewer, say how many with --nodes",
        ),
    }
}

fn of_gap(who: &str, gap: &Gap) -> Words {
    match gap {
        Gap::Unreadable(what) => Words::brief(
            format!("Part of the run is missing: {what}."),
            "copy the run again, whole; or check its folder's space and permissions",
        ),
        Gap::Dropped(records) => Words::brief(
            format!("{who} stopped recording and missed {}.", count(*records, "record")),
            "check the run directory's space and the file-size limit, or raise GPUTRACE_RUN_MIB",
        ),
        Gap::Damaged(damage) => Words::brief(
            format!("The log of {who} {damage}, and the rest of it is lost."),
            "copy the run again, whole",
        ),
        Gap::Unseen(Unseen::NewerSignature { call }) => Words::brief(
            format!(
                "{who} looked up {call}, whose signature is unknown, so its calls are not recorded."
            ),
            UPGRADE,
        ),
        Gap::Unseen(Unseen::TooManyRoutes { call }) => Words::brief(
            format!(
                "{who} got {call} from more libraries than can be followed, so some calls are not recorded."
            ),
            "preload fewer CUDA hooks",
        ),
        Gap::Unseen(Unseen::ArrayFormat { format }) => Words::brief(
            format!("{who} made an array in format {format:#x}, whose size is unknown."),
            UPGRADE,
        ),
        Gap::Unseen(Unseen::TensorTotals { ours, theirs }) => Words::brief(
            format!(
                "The tensors of {who} added up to {ours} bytes where PyTorch counted {theirs}, so from then on gputrace saw only PyTorch's cache, not the tensors in it."
            ),
            UPGRADE,
        ),
        Gap::Unseen(Unseen::TensorVolume) => Words::brief(
            format!(
                "The tensors of {who} used up their share of the run's size limit, so from then on gputrace saw only PyTorch's cache, not the tensors in it."
            ),
            "raise GPUTRACE_RUN_MIB, or set GPUTRACE_TENSOR_MIB=0 to trace at the driver only",
        ),
        Gap::Lost(Loss::Collector) => Words::brief(
            "The collector, gputrace's background process, ended or stopped answering, so the GPUs were not sampled from then on."
                .to_owned(),
            SPARE,
        ),
        Gap::Lost(Loss::Folder) => Words::brief(
            "The run's folder was deleted while it ran, with all that had been recorded."
                .to_owned(),
            "name a folder that the tests do not clean, with --dir or GPUTRACE_DIR",
        ),
        Gap::Unsearched(test) => Words::brief(
            format!(
                "{test} left memory, and its fixtures hold too many Python objects to find out whether they keep it."
            ),
            "free that memory within the test, or allocate it in the fixture's own setup",
        ),
        Gap::Mark => Words::brief(
            format!("{who} marked the start or end of a test in a way that this gputrace cannot read."),
            UPGRADE,
        ),
    }
}
