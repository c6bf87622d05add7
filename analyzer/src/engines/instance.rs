//! The engines of a run, each with its figures and its budget.

use gputrace_format::Time;

use super::parts::Parts;
use super::profile::Profile;
use super::refusal::{self, Refusal};
use super::replay::Replayer;
use super::{Budget, Family, Figures, Part, Rule, budgets, estimate};
use crate::ledger::{Call, DeviceId, Ledger, ProcessId, SpanId};
use crate::units::Bytes;
use crate::views::Views;
use crate::views::shortages::{Complaint, Reading};

/// What may be an engine: a process that has read the free memory of one card.
pub(super) struct Candidate<'a> {
    pub process: ProcessId,
    pub device: DeviceId,
    pub profile: Profile,
    /// By its message, its title or its stacks.
    pub family: Option<Family>,
    /// Its first failure: what that was for, and its size.
    pub failed: Option<(Part, Bytes)>,
    /// Its own words for a refusal, with its last reading before them.
    pub complaints: Vec<(&'a Reading, &'a Complaint)>,
}

pub struct Instance {
    pub process: ProcessId,
    pub device: DeviceId,
    pub started_by: Option<SpanId>,
    pub profile: Profile,
    pub figures: Figures,
    pub refusals: Vec<Refusal>,
    /// It shares its card with the one before it in the list.
    pub follows_another: bool,
    pub budget: Budget,
}

/// Whether the call came from that engine, and not from another in the same process.
fn is_from(process: ProcessId, device: DeviceId, profile: &Profile, call: &Call) -> bool {
    (call.process, call.device) == (process, Some(device))
        && profile.followed.is_none_or(|next| call.at < next)
}

impl Candidate<'_> {
    pub fn has_made(&self, call: &Call) -> bool {
        is_from(self.process, self.device, &self.profile, call) && call.at >= self.profile.began
    }

    /// An engine in a runner's own process was started by whatever was running then.
    fn started_by(&self, ledger: &Ledger) -> Option<SpanId> {
        let process = &ledger.processes[self.process];
        match ledger.scopes.runner_of(process.identity()) {
            Some(_) => self.profile.span,
            None => process.started_by.as_ref().filter(|by| !by.is_ambiguous).map(|by| by.span),
        }
    }

    /// An engine that its test has left behind is no partner to plan with.
    fn is_at_work(&self, ledger: &Ledger, time: Time) -> bool {
        let scope = self.started_by(ledger).and_then(|span| ledger.scopes[span].ended);
        let ends = [ledger.processes[self.process].ended, self.profile.stopped, scope];
        ends.iter().all(|end| end.is_none_or(|end| end > time))
    }
}

impl Instance {
    /// What its memory went to.
    pub fn parts(&self) -> Parts {
        let mut parts = self.profile.breakdown();
        self.figures.pool.inspect(|pool| parts.refine(Part::Kv, *pool));
        parts
    }
}

/// The engine of that list that made the call.
pub fn maker_of<'a>(engines: &'a [Instance], call: &Call) -> Option<&'a Instance> {
    engines.iter().find(|one| is_from(one.process, one.device, &one.profile, call))
}

/// The engines of the processes that lived at or after `since`: by card, in the order of their starts.
pub fn find(ledger: &Ledger, views: &Views, rules: &[Rule], since: Time) -> Vec<Instance> {
    let mut candidates = candidates(ledger, views, rules, since);
    refusal::assign_complaints(ledger, views, &mut candidates);
    candidates.sort_by_key(|candidate| (candidate.device, candidate.profile.began));
    let explained = refusal::explained_tests(&candidates);
    let mut groups = Vec::<Vec<(Candidate, Figures, Vec<Refusal>)>>::new();
    for candidate in candidates {
        let Some(family) = candidate.family else { continue };
        // Each rank of an engine may look at every card.
        if candidate.profile.peaks.sum() == Bytes::ZERO
            && views.shortages.readings.latest[&candidate.process].call.device
                != Some(candidate.device)
        {
            continue;
        }
        let mut figures = estimate::figures(ledger, &candidate, family);
        let refusals = refusal::judge(ledger, views, &candidate, &explained, &mut figures);
        let is_beside = |(other, its, _): &(Candidate, Figures, _)| {
            other.device == candidate.device
                && its.weights != Bytes::ZERO
                && other.is_at_work(ledger, candidate.profile.began)
        };
        match groups.last_mut().filter(|group| group.iter().all(is_beside)) {
            Some(group) => {
                let left = group.last().map(|(_, one, _)| {
                    let kept = one.pool.unwrap_or_default() + one.graphs.unwrap_or_default();
                    one.free - one.weights - kept - one.later
                });
                figures.gap = left.unwrap_or_default() - figures.free;
                group.push((candidate, figures, refusals));
            }
            None => groups.push(vec![(candidate, figures, refusals)]),
        }
    }
    let mut instances = Vec::new();
    for members in groups {
        let all: Vec<_> = members.iter().map(|(_, figures, _)| figures.clone()).collect();
        let planned = members.into_iter().zip(budgets(&all)).enumerate();
        instances.extend(planned.map(|(index, ((candidate, figures, refusals), budget))| {
            Instance {
                process: candidate.process,
                device: candidate.device,
                started_by: candidate.started_by(ledger),
                profile: candidate.profile,
                figures,
                refusals,
                follows_another: index > 0,
                budget,
            }
        }));
    }
    instances
}

fn candidates<'a>(
    ledger: &Ledger,
    views: &'a Views,
    rules: &[Rule],
    since: Time,
) -> Vec<Candidate<'a>> {
    let mut replayer = Replayer::new(&ledger.stacks, rules);
    let mut candidates = Vec::new();
    for (&(process, device), journal) in &views.journals.all {
        if ledger.processes[process].ended.is_some_and(|end| end < since) {
            continue;
        }
        let titled = replayer.table.engines.titled(&ledger.processes[process].name);
        let profiles = replayer.profiles(journal, ledger.devices[device].total);
        for (index, profile) in profiles.into_iter().enumerate() {
            let failures = views.shortages.failures.of(process).filter(|failure| {
                is_from(process, device, &profile, &failure.call)
                    && (index == 0 || failure.call.at >= profile.began)
            });
            let first = failures.min_by_key(|failure| failure.call.at);
            let failed = first.map(|it| (replayer.meaning(it.call.stack).part, it.wanted));
            // What a titled process read before its engine's own start is no engine.
            let family = titled.filter(|_| profile.followed.is_none()).or(profile.family);
            candidates.push(Candidate {
                process,
                device,
                profile,
                family,
                failed,
                complaints: Vec::new(),
            });
        }
    }
    candidates
}
