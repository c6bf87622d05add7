//! Whether a process died of its last failure.

use std::time::Duration;

use gputrace_format::Time;

use crate::analysis::Analysis;
use crate::engines::Family;
use crate::ledger::{Call, Manner, ProcessId};

/// From an uncaught error to the end of its process, which may first wait for other ranks or upload
/// its logs.
const DYING_TIME: Duration = Duration::from_secs(300);
/// The signals by which a program ends itself.
const CRASHES: [i32; 6] =
    [libc::SIGABRT, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP];
/// The signals by which someone stops a program. A shell then exits with 128 more.
const STOPS: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGKILL, libc::SIGTERM];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    Own(Manner),
    /// The process did no more work, and the command failed. A worker that hands its error to its
    /// parent ends like this.
    Commands(Manner),
}

/// `engine` is the one that ran out of memory, if it was an engine.
fn is_failure(manner: Manner, engine: Option<Family>) -> bool {
    let is_own_kill = |signal| signal == libc::SIGKILL && engine.is_some_and(Family::kills_itself);
    match manner {
        Manner::Exit(code) => code.is_some_and(|code| {
            code != 0 && (!STOPS.contains(&(code - 128)) || is_own_kill(code - 128))
        }),
        Manner::Signal(signal) => CRASHES.contains(&signal) || is_own_kill(signal),
    }
}

/// For the process's last failed allocation. In a suite, the victim's test has failed already.
pub(super) fn by_last_failure(
    analysis: &Analysis,
    process: ProcessId,
    engine: Option<Family>,
) -> Option<Death> {
    let lasts = &analysis.views.shortages.failures.lasts;
    let last = lasts.of(process).filter(|last| !last.is_in_suite)?;
    after(analysis, &last.call, engine).filter(|_| !lasts.has_recovered(process))
}

/// For an engine that refused to start, which by then is known to have done no more.
pub(super) fn by_refusal(analysis: &Analysis, call: &Call, engine: Family) -> Option<Death> {
    let (ledger, process) = (&analysis.ledger, &analysis.ledger.processes[call.process]);
    let has_runner = process.lineage().any(|it| ledger.scopes.runner_of(it).is_some());
    after(analysis, call, Some(engine)).filter(|_| !has_runner && call.owner.is_none())
}

fn after(analysis: &Analysis, call: &Call, engine: Option<Family>) -> Option<Death> {
    let (Analysis { ledger, views, .. }, &Call { process: id, at, .. }) = (analysis, call);
    let failed = |(end, manner): (Time, Manner)| {
        (is_failure(manner, engine) && end >= at && end.since(at) <= DYING_TIME).then_some(manner)
    };
    // A process that has called `exec` ends as another program.
    let identity = ledger.processes[id].identity();
    let is_latest = ledger.processes.latest(identity).is_some_and(|latest| latest.id == id);
    let own = ledger.processes.ending_of(identity).filter(|_| is_latest).and_then(failed);
    own.map(Death::Own)
        .or_else(|| views.command.ending(ledger).and_then(failed).map(Death::Commands))
}
