//! Engines that read the free memory and would not start.
//!
//! Ending before the pool proves nothing by itself. It also takes the engine's message, or its stack
//! or title together with figures that its formula rejects.

use gputrace_format::Time;

use super::formula::whole;
use super::instance::{Candidates, candidates, figures};
use super::{Family, Figures, Rule, Source};
use crate::ledger::Ledger;
use crate::ledger::shortage::Reading;
use crate::units::Bytes;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub reading: Reading,
    pub family: Family,
    pub fraction: Option<(f64, Source)>,
    pub evidence: Evidence,
    /// How much more would have had to be free. `None` if that is unknown, or would not have helped.
    pub lack: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    Message,
    Formula,
}

/// For each message, the process that it is most likely from, its engine and its setting.
pub(super) fn complainers<'a>(
    ledger: &'a Ledger,
    candidates: &'a Candidates,
) -> impl Iterator<Item = (&'a Reading, Family, Option<f64>)> {
    ledger.shortages.complaints.iter().filter_map(|complaint| {
        let family = complaint.engine.parse().ok()?;
        let ranked = complaint.readings.iter().filter_map(|reading| {
            let process = &ledger.processes[reading.call.process];
            let candidate = candidates.get(&(reading.call.process, reading.call.device?))?;
            let is_runner = ledger.runner_of(process.identity()).is_some();
            // A runner may have run another engine before.
            let has_booted = candidate.profile.has_pool() && !is_runner;
            let rank = (candidate.family != Some(family), is_runner, reading.free);
            (!has_booted && candidate.family.is_none_or(|known| known == family))
                .then_some((rank, reading))
        });
        Some((ranked.min_by_key(|(rank, _)| *rank)?.1, family, complaint.fraction))
    })
}

/// Those of processes that lived at or after `since`.
pub fn refusals(ledger: &Ledger, rules: &[Rule], since: Time) -> Vec<Refusal> {
    let candidates = candidates(ledger, rules, since);
    let weigh = |reading: &Reading, family, told: Option<f64>, evidence| {
        let key = (reading.call.process, reading.call.device?);
        let candidate = candidates.get(&key)?;
        let mut figures = figures(ledger, key, candidate, family, told);
        // vLLM names its setting only when it refuses before it loads.
        let has_loaded =
            candidate.profile.has_loaded() && !(family == Family::Vllm && told.is_some());
        if !has_loaded {
            figures.free = reading.free;
        }
        let rejection = rejection(&figures, has_loaded);
        (evidence == Evidence::Message || rejection.is_some()).then(|| Refusal {
            reading: reading.clone(),
            family,
            fraction: figures.fraction,
            evidence,
            lack: rejection.flatten(),
        })
    };
    let told = complainers(ledger, &candidates);
    let mut refusals: Vec<_> = told
        .filter_map(|(reading, family, told)| weigh(reading, family, told, Evidence::Message))
        .collect();
    let explained: Vec<_> = refusals.iter().map(|refusal| refusal.reading.call.test).collect();
    let silent = ledger.shortages.readings.iter().filter_map(|(&id, reading)| {
        let (process, candidate) =
            (&ledger.processes[id], candidates.get(&(id, reading.call.device?))?);
        let profile = &candidate.profile;
        let has_stopped = process.ended.is_some() && !process.lost && !profile.has_gone_on;
        let is_unexplained = !explained.contains(&reading.call.test)
            && ledger.shortages.failures.of(id).next().is_none();
        let is_suspect =
            has_stopped && is_unexplained && !profile.has_pool() && !profile.is_obscure;
        weigh(reading, candidate.family.filter(|_| is_suspect)?, None, Evidence::Formula)
    });
    refusals.extend(silent);
    refusals
}

/// `Some` if the formula rejects the figures, with the free memory that they lack if more would help.
fn rejection(figures: &Figures, has_loaded: bool) -> Option<Option<Bytes>> {
    // An unseen setting that has no default may have been as high as any.
    let (model, fraction) = (figures.alone(), figures.fraction.map_or(1.0, |(known, _)| known));
    if !has_loaded {
        let lack = model.request(fraction) - model.free;
        return (lack > 0.0).then_some(Some(whole(lack)));
    }
    let kv = model.kv(fraction);
    (kv < 1.0).then(|| match figures.family {
        Family::Vllm => None,
        Family::Sglang | Family::TensorrtLlm => Some(whole(-kv / fraction)),
    })
}
