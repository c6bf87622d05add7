//! The contexts on the card at a failure. No call says what one costs, so together they are the
//! driver's overhead and what is not accounted for.

use super::{Cause, Tally, job};
use crate::analysis::Analysis;
use crate::ledger::{Call, ProcessId, StackRef};
use crate::units::Bytes;
use crate::views::shortages::Scene;

/// All of one process's contexts on the card.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    pub process: ProcessId,
    /// Where the first was made.
    pub stack: StackRef,
    pub bytes: Bytes,
    /// If not, `bytes` is an equal share of what the sampled ones leave over.
    pub is_sampled: bool,
    /// The cause that it would be, as for a share.
    pub role: Option<Cause>,
    /// Its process belongs on another card.
    pub is_stray: bool,
    pub is_culprit: bool,
}

pub(super) fn of(analysis: &Analysis, call: &Call, scene: &Scene, tally: &Tally) -> Vec<Context> {
    let mut contexts = Vec::<Context>::new();
    let mut rest = tally.overhead + Bytes(tally.unexplained.max(0) as u64) - tally.unseen;
    for &(process, stack) in &scene.contexts {
        if contexts.iter().all(|known| known.process != process) {
            let sampled =
                call.device.and_then(|it| analysis.views.samples.overheads.get(&(process, it)));
            let bytes = sampled.map_or(Bytes::ZERO, |bytes| rest.min(*bytes));
            rest -= bytes;
            // A test answers for the context of a process that it has started.
            let is_jobs = process != call.process
                && analysis.ledger.processes[process].started_by.is_none()
                && call.test.is_none();
            let role = is_jobs.then(|| job::role(&analysis.ledger, call, scene, process));
            let is_stray = is_jobs && job::is_astray(&analysis.ledger, call, scene, process);
            let is_sampled = sampled.is_some();
            contexts.push(Context {
                process,
                stack,
                bytes,
                is_sampled,
                role,
                is_stray,
                is_culprit: false,
            });
        }
    }
    let unsampled = contexts.iter().filter(|context| !context.is_sampled).count() as u64;
    for context in contexts.iter_mut().filter(|context| !context.is_sampled) {
        context.bytes = Bytes(rest.0 / unsampled);
    }
    contexts
}
