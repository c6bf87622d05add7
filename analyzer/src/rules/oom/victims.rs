//! Many failures from one cause read as one problem.

use std::collections::BTreeMap;

use super::roles::link_of;
use super::{Cause, Diagnosis, Party, parties};
use crate::ledger::{Call, Ledger};
use crate::rules::{Evidence, Finding};
use crate::units::Bytes;

/// Lists each failure under the finding that caused it. Where none did, the first failure with the
/// same culprit stands for the rest. `failures` are in the order of their times.
pub(super) fn gather(ledger: &Ledger, findings: &mut [Finding], failures: &mut [Finding]) {
    let causes: BTreeMap<_, _> =
        findings.iter().enumerate().map(|(index, finding)| (link_of(finding), index)).collect();
    let mut firsts = BTreeMap::new();
    for index in 0..failures.len() {
        let (earlier, rest) = failures.split_at_mut(index);
        let Evidence::Oom(oom) = &mut rest[0].evidence else { continue };
        let party = parties(oom.tally.culprits()).into_iter().next().map(|(party, _)| party);
        let own = oom.tally.culprits().filter(|share| Some(share.party()) == party);
        let link = own.filter_map(|share| share.link).next();
        let linked =
            link.filter(|_| matches!(oom.cause, Cause::Leak | Cause::Late | Cause::Growth));
        let cause = match linked.and_then(|link| causes.get(&link)) {
            Some(cause) => Some(&mut findings[*cause]),
            None => earlier.get_mut(*firsts.entry(likeness(ledger, oom, party)).or_insert(index)),
        };
        if let Some(cause) = cause {
            oom.is_under_cause = true;
            cause.victims.push((&**oom).into());
        }
    }
}

/// With no culprit, failures are alike if they come from one line.
fn likeness(ledger: &Ledger, oom: &Diagnosis, party: Option<Party>) -> impl Ord + use<> {
    let setting = oom.budget.as_ref().filter(|_| oom.cause == Cause::Setting);
    let setting = setting.map(|budget| (budget.option, budget.current.fraction.to_bits()));
    // Ranks that die alike, each on its own card, are one problem. A death is not listed under a
    // failure that was survived.
    let (is_fatal, place) = (oom.death.is_some(), ledger.stacks[oom.call.stack].place);
    let device = oom.call.device.filter(|_| !is_fatal || party.is_some());
    (oom.cause, is_fatal, device, party.ok_or(place), setting)
}

#[derive(Clone, Debug)]
pub struct Victim {
    pub call: Call,
    pub wanted: Bytes,
    pub free: Bytes,
    pub would_have_fitted: Option<bool>,
}

impl From<&Diagnosis> for Victim {
    fn from(oom: &Diagnosis) -> Self {
        let Diagnosis { wanted, would_have_fitted, .. } = *oom;
        Self { call: oom.call, wanted, free: oom.tally.free, would_have_fitted }
    }
}
