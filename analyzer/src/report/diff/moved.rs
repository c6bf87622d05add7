//! Memory that only changed tests between two runs. A cache is filled by whichever test gets there
//! first, and by one test in each worker.

use std::collections::{BTreeMap, BTreeSet};

use super::{Status, Tolerance};
use crate::report::{Finding, Report};
use crate::rules::{Footprint, Reason};
use crate::settings::{Baseline, Listed};
use crate::units::Bytes;

/// The places that other tests left memory at than before, with no more there than before.
pub struct Moved<'a> {
    /// The old run's leaks.
    baseline: Baseline,
    names: BTreeSet<Vec<String>>,
    pub places: Vec<MovedPlace<'a>>,
}

pub struct MovedPlace<'a> {
    /// The largest of its findings in the new run.
    pub first: &'a Finding,
    pub old_bytes: Bytes,
    /// The most that one runner left there.
    pub new_bytes: Bytes,
}

impl<'a> Moved<'a> {
    pub fn between(old: &Report, new: &'a Report, tolerance: Tolerance) -> Self {
        let baseline = old.baseline();
        let blamed = old.footprints().filter(|(finding, _)| finding.is_blamed());
        let blamed_before: BTreeSet<_> =
            blamed.map(|(_, it)| (&it.key.owner, it.place())).collect();
        let mut by_place = BTreeMap::<_, (&Listed, Vec<_>)>::new();
        for (finding, footprint) in new.footprints().filter(|(finding, _)| finding.is_blamed()) {
            if let Some(listed) =
                footprint.listed_in(&baseline).filter(|it| footprint.resembles(it))
            {
                let (_, found) = by_place.entry(&listed.place).or_insert((listed, Vec::new()));
                found.push((finding, footprint));
            }
        }
        let moved = by_place.into_values().filter_map(|(listed, found)| {
            let by_owner = sums(&found, |_, footprint| footprint.key.owner.clone());
            let is_own = |(owner, bytes): (&String, &Bytes)| {
                blamed_before.contains(&(owner, listed.place.clone()))
                    && listed.owners.get(owner).is_some_and(|own| bytes <= own)
            };
            let by_runner = sums(&found, |finding, footprint| (finding.run, footprint.runner));
            let (old_bytes, new_bytes) = (listed.bytes, by_runner.into_values().max()?);
            let has_grown = tolerance.status(old_bytes, new_bytes) == Status::Grown;
            let place = MovedPlace { first: found.first()?.0, old_bytes, new_bytes };
            (!has_grown && !by_owner.iter().all(is_own)).then(|| (listed.place.clone(), place))
        });
        let (names, places) = moved.unzip();
        Self { baseline, names, places }
    }

    /// The findings that `places` does not stand for.
    pub fn rest_of<'r>(&self, report: &'r Report) -> impl Iterator<Item = &'r Finding> {
        let has_moved = |footprint: &Footprint| {
            let listed = footprint.listed_in(&self.baseline);
            listed.is_some_and(|it| self.names.contains(&it.place) && footprint.resembles(it))
        };
        report.findings.iter().filter(move |it| !it.footprint.as_ref().is_some_and(has_moved))
    }
}

fn sums<Key: Ord>(
    found: &[(&Finding, &Footprint)],
    key: impl Fn(&Finding, &Footprint) -> Key,
) -> BTreeMap<Key, Bytes> {
    let mut sums = BTreeMap::new();
    for (finding, footprint) in found {
        *sums.entry(key(finding, footprint)).or_default() += finding.bytes;
    }
    sums
}

/// For each test, what it kept that was another test's to make in the other run: a library's state,
/// or blocks of the same sizes at the same place.
pub fn first_uses<'a>(report: &'a Report, other: &Report) -> BTreeMap<&'a str, Bytes> {
    let mut firsts = BTreeMap::new();
    let others = blocks_kept(other);
    for (block, makers) in blocks_kept(report) {
        let Some(other_makers) = others.get(&block) else { continue };
        let in_all: u64 = other_makers.values().sum();
        for (test, count) in makers.into_iter().filter_map(|(test, count)| Some((test?, count))) {
            let moved =
                count.min(in_all).saturating_sub(*other_makers.get(&Some(test)).unwrap_or(&0));
            *firsts.entry(test).or_default() += Bytes(block.1.0.saturating_mul(moved));
        }
    }
    for finding in report
        .findings
        .iter()
        .filter(|it| it.is(Reason::Workspace("")) || it.is(Reason::Communicator("")))
    {
        if let Some(test) = finding.test.as_deref() {
            *firsts.entry(test).or_default() += finding.bytes;
        }
    }
    firsts
}

/// By place and size, how many blocks each test kept. A fixture's have no test.
type Kept<'a> = BTreeMap<(Vec<String>, Bytes), BTreeMap<Option<&'a str>, u64>>;

fn blocks_kept(report: &Report) -> Kept<'_> {
    let mut kept = Kept::new();
    for (finding, footprint) in report.footprints() {
        let place = footprint.place();
        for (size, count) in footprint.sizes.iter().filter(|_| !place.is_empty()) {
            let makers = kept.entry((place.clone(), *size)).or_default();
            *makers.entry(finding.test.as_deref()).or_default() += count;
        }
    }
    kept
}
