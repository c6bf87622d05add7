//! Each engine's breakdown and budget.

use gputrace_format::Time;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Builder, oom};
use crate::engines::{self, Figures, Instance, Part};
pub use crate::engines::{Budget, Family, Source};
use crate::rules;
use crate::rules::oom::{Cause, Diagnosis};
use crate::units::Bytes;

/// The causes that are memory which should not have been on the GPU at all.
const STRAY: [Cause; 4] = [Cause::Leak, Cause::Late, Cause::Orphan, Cause::WrongCard];

/// One process of an inference engine, on one GPU. A process may run several engines.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Engine {
    /// Its place in `runs`.
    pub run: usize,
    pub engine: Family,
    pub pid: u32,
    pub name: String,
    pub device: String,
    /// The test or fixture that was running at its birth.
    pub started_by: Option<String>,
    pub total_bytes: Bytes,
    pub breakdown: Breakdown,
    pub budget: Budget,
    /// Whether it shared its GPU with the engine that is listed before it, and is planned with it.
    pub follows_another: bool,
    /// Whether it failed because of memory that should not have been there. The budget's `advice`
    /// then says so, and its settings are those that would fit beside that memory.
    #[serde(skip)]
    pub is_crowded_out: bool,
    /// What the budget was worked out from.
    #[serde(skip)]
    pub figures: Figures,
}

/// What the GPU's memory went to. Each part is its own peak.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Breakdown {
    /// In use before it loaded anything. That includes its own context, unless that was sampled.
    pub already_taken_bytes: Bytes,
    pub weights_bytes: Bytes,
    pub kv_bytes: Bytes,
    pub graphs_bytes: Bytes,
    pub communication_bytes: Bytes,
    pub transients_bytes: Bytes,
    /// What the engine's own machinery keeps, and the unused rest of the weights' and pool's segments.
    pub buffers_bytes: Bytes,
    /// What no rule matched.
    pub other_bytes: Bytes,
    /// The driver's own; null if the process was not sampled.
    pub overhead_bytes: Option<Bytes>,
    /// The least that was free on the GPU while it lived.
    pub least_headroom_bytes: Bytes,
}

impl Breakdown {
    /// Each known figure with its name for people, in the order to show them.
    pub fn rows(&self) -> Vec<(&'static str, Bytes)> {
        let rows = [
            ("already taken", Some(self.already_taken_bytes)),
            ("weights", Some(self.weights_bytes)),
            ("KV cache", Some(self.kv_bytes)),
            ("CUDA graphs", Some(self.graphs_bytes)),
            ("communication", Some(self.communication_bytes)),
            ("peak transients", Some(self.transients_bytes)),
            ("buffers", Some(self.buffers_bytes)),
            ("other", Some(self.other_bytes)),
            ("driver overhead", self.overhead_bytes),
            ("least headroom", Some(self.least_headroom_bytes)),
        ];
        rows.into_iter().filter_map(|(name, bytes)| Some((name, bytes?))).collect()
    }
}

impl Builder<'_> {
    /// By GPU, in the order of their starts.
    pub fn engines(&self) -> Vec<Engine> {
        let found =
            engines::find(self.ledger, self.views, &self.policies.default.engine_rules, Time(0));
        let failures =
            if found.is_empty() { Vec::new() } else { rules::oom::find(self.analysis, None) };
        let engines = found.into_iter().map(|instance| {
            let mut failures = failures.iter().filter_map(rules::Finding::oom);
            let crowding = failures.find(|oom| {
                STRAY.contains(&oom.cause)
                    && engines::maker_of(std::slice::from_ref(&instance), &oom.call).is_some()
                    && oom.call.at >= instance.profile.began
            });
            self.engine(instance, crowding)
        });
        engines.collect()
    }

    /// A lower setting would only hide the fault.
    fn advice_on_crowding(&self, crowding: &Diagnosis, option: &str) -> String {
        let cause = oom::wording::cause(self, crowding);
        let fix = oom::wording::of(self, crowding).fix.unwrap_or_default();
        format!("The engine did not get its memory. {cause} Before you change {option}, {fix}.")
    }

    fn engine(&self, instance: Instance, crowding: Option<&Diagnosis>) -> Engine {
        let parts = instance.parts();
        let Instance { process: id, device, profile, figures, mut budget, .. } = instance;
        if let Some(crowding) = crowding {
            budget.advice = self.advice_on_crowding(crowding, budget.option);
        }
        let (ledger, process) = (self.ledger, &self.ledger.processes[id]);
        let overhead = self.views.samples.overheads.get(&(id, device)).copied();
        let samples = self.views.samples.balances.get(&device).into_iter().flatten();
        let lived = profile.began..profile.followed.or(process.ended).unwrap_or(ledger.now);
        let sampled = samples.filter(|(at, _)| lived.contains(at)).map(|(_, sample)| sample.free);
        Engine {
            run: 0,
            engine: figures.family,
            pid: process.start.key.pid,
            name: process.name.clone(),
            device: self.uuid(device),
            started_by: instance.started_by.map(|span| self.owner_name(span)),
            total_bytes: figures.total,
            breakdown: Breakdown {
                already_taken_bytes: profile.already_taken(figures.total, overhead),
                weights_bytes: parts[Part::Weights],
                kv_bytes: parts[Part::Kv],
                graphs_bytes: parts[Part::Graphs],
                communication_bytes: parts[Part::Communication],
                transients_bytes: parts[Part::Transients],
                buffers_bytes: parts[Part::Buffers],
                other_bytes: parts[Part::Other],
                overhead_bytes: overhead,
                least_headroom_bytes: sampled.chain(profile.least_free).min().unwrap_or_default(),
            },
            budget,
            follows_another: instance.follows_another,
            is_crowded_out: crowding.is_some(),
            figures,
        }
    }
}
