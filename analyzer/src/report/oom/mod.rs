//! An out-of-memory failure, as the report gives it.

mod composition;
pub(super) mod fragmentation;
mod job;
pub(super) mod kept;
mod settings;
pub(super) mod wording;

use schemars::JsonSchema;
use serde::Serialize;

use super::engines::Budget;
use super::{Builder, Holder};
use crate::rules;
use crate::rules::oom::{Cause, Diagnosis, Request, Share, Who, rank_of};
use crate::units::Bytes;
pub use composition::Composition;
pub use fragmentation::Fragmentation;

/// One failure. The finding's `bytes` is what was asked for, its `reason` is the cause, and
/// `total_bytes = free_bytes + its holders + overhead_bytes + unexplained_bytes`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Oom {
    /// The instant, in seconds since the run's first record.
    pub seconds: f64,
    /// The driver's call or `PyTorch`; null for an engine that refused to start.
    pub call: Option<String>,
    /// How many times the request failed there. The figures are those of the first.
    pub count: u64,
    pub total_bytes: Bytes,
    pub free_bytes: Bytes,
    /// Whether the driver gave `free_bytes` at that instant. If not, it comes from the books.
    pub free_is_measured: bool,
    /// The driver's own memory in the run's processes, as last sampled.
    pub overhead_bytes: Bytes,
    /// The rest, such as contexts that were not sampled. Negative if the books had more than the card.
    pub unexplained_bytes: i64,
    /// The cause, in a sentence. It is also the first of the finding's `details`.
    pub cause: String,
    /// What the holders that have `is_culprit` held.
    pub culprit_bytes: Bytes,
    /// Whether the request would have fitted without them; null with no culprit or no known size.
    pub would_have_fitted: Option<bool>,
    /// Whether another finding lists this one among its `victims`.
    pub is_under_cause: bool,
    /// The settings that would work, if the process is a known engine.
    pub budget: Option<Budget>,
    /// Each process that had a context on the card.
    pub contexts: Vec<job::Context>,
    /// The machine's other cards on which under a tenth was in use.
    pub empty_devices: Vec<String>,
    /// The process's own tensors on the card; null where their stacks explain under a tenth.
    pub composition: Option<Composition>,
}

/// A failure that a finding's memory caused. Each is also an `oom` finding of its own.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Victim {
    pub test: Option<String>,
    pub pid: u32,
    /// What it asked for, and what was free.
    pub bytes: Bytes,
    pub free_bytes: Bytes,
    /// Since the run's first record.
    pub seconds: f64,
    pub would_have_fitted: Option<bool>,
    /// Its test or its process, as a sentence names it.
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub total_bytes: Bytes,
}

impl Builder<'_> {
    pub(super) fn oom(&self, oom: &Diagnosis) -> Oom {
        let (call, count) = match &oom.request {
            Request::Allocation { function, count } => (Some(function.clone()), *count),
            Request::Start(_) => (None, 1),
        };
        Oom {
            seconds: self.seconds(oom.call.at),
            call,
            count,
            total_bytes: oom.tally.total,
            free_bytes: oom.tally.free,
            free_is_measured: oom.tally.is_measured,
            overhead_bytes: oom.tally.overhead,
            unexplained_bytes: oom.tally.unexplained,
            cause: wording::cause(self, oom),
            culprit_bytes: oom.culprit_bytes,
            would_have_fitted: oom.would_have_fitted,
            is_under_cause: oom.is_under_cause,
            budget: oom.budget.clone(),
            contexts: oom.tally.contexts.iter().map(|context| self.context(context)).collect(),
            empty_devices: oom.empty_cards.iter().map(|(card, _)| self.uuid(*card)).collect(),
            composition: Composition::of(oom.composition),
        }
    }

    pub(super) fn holder_of(&self, share: &Share) -> Holder {
        let (pid, name, rank) = match &share.who {
            Who::Traced(id) => {
                let process = &self.ledger.processes[*id];
                (process.start.key.pid, process.name.clone(), rank_of(process))
            }
            Who::Untraced { pid, name } => (*pid, name.clone(), None),
        };
        let origin = share.stack.map(|stack| self.origin(stack)).unwrap_or_default();
        let tensors = share.stack.filter(|_| share.pool.is_none());
        let purpose = tensors.map(|stack| self.ledger.stacks[stack].purpose);
        Holder {
            pid,
            name,
            rank,
            test: share.span.and_then(|span| self.test_name(self.ledger.scopes.outermost(span))),
            fixture: share.fixture.as_deref().map(Into::into),
            bytes: share.bytes,
            role: Some(share.role.map_or("own", Cause::name)),
            is_culprit: share.is_culprit,
            pool: share.pool.clone(),
            caller: origin.caller_of(origin.site.as_ref()).cloned(),
            distinct_site: origin.distinct_site,
            site: origin.site,
            forward_site: origin.forward_site,
            purpose: origin.purpose.or(purpose.and_then(composition::name)),
        }
    }

    pub(super) fn victim(&self, victim: &rules::oom::Victim) -> Victim {
        let (ledger, call) = (self.ledger, &victim.call);
        let test = call.test.map(|test| ledger.scopes[test].name.clone());
        Victim {
            name: test.unwrap_or_else(|| ledger.processes[call.process].to_string()),
            total_bytes: call.device.map(|it| ledger.devices[it].total).unwrap_or_default(),
            test: victim.call.test.and_then(|test| self.test_name(test)),
            pid: self.ledger.processes[victim.call.process].start.key.pid,
            bytes: victim.wanted,
            free_bytes: victim.free,
            seconds: self.seconds(victim.call.at),
            would_have_fitted: victim.would_have_fitted,
        }
    }
}
