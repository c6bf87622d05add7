//! Pairs the leaks, tests and sites of two reports.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::moved::{self, Moved};
use super::{Change, Diff, Leak, SitePeak, SourceLine, Status, TestPeak};
use crate::ledger::file_name;
use crate::report::{Finding, Kind, Origin, Report};
use crate::units::{Bytes, count};

/// A size has changed if it differs by at least `bytes`, and by more than `percent` of the old one.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub bytes: Bytes,
    pub percent: f64,
}

/// By a label and a place's file and function.
type Sizes<Label> = BTreeMap<(Label, String, String), Size>;

#[derive(Clone, Copy, Default)]
struct Size {
    bytes: Bytes,
    /// The largest part, and its line.
    largest: (Bytes, Option<u32>),
}

impl Diff {
    pub fn of(old: &Report, new: &Report, tolerance: Tolerance) -> Self {
        let is_complete = |report: &Report| report.findings.iter().all(|it| it.kind != Kind::Blind);
        let (old_tests, new_tests) = (test_peaks(old), test_peaks(new));
        let (passed_before, passed) = (passed(old), passed(new));
        // One that fails anew may not have come as far as its leak.
        let ran_again = |test: &str| {
            new_tests.contains_key(test) && (passed.contains(test) || !passed_before.contains(test))
        };
        let was_retried = |owner: &Option<String>| match owner {
            Some(test) if old_tests.contains_key(&**test) => ran_again(test),
            // Reports do not list fixtures, so only the same tests surely use the same ones.
            _ => old_tests.keys().all(|test| ran_again(test)),
        };
        let moved = Moved::between(old, new, tolerance);
        let stayed = paired(leaks(moved.rest_of(old)), leaks(moved.rest_of(new)));
        let leaks = stayed.map(|(owner, place, before, after)| {
            let status = match (before, after) {
                (None, _) => Status::New,
                (_, None) if is_complete(new) && was_retried(&owner) => Status::Mended,
                (_, None) => Status::Unknown,
                (Some(before), Some(after)) => tolerance.status(before, after),
            };
            Leak { owner, place, change: change(status, before, after, true) }
        });
        let leaks = leaks.chain(moved.places.iter().map(|it| {
            let status = tolerance.status(it.old_bytes, it.new_bytes);
            let change = change(status, Some(it.old_bytes), Some(it.new_bytes), true);
            Leak { owner: it.first.owner(), place: place(&it.first.origin), change }
        }));
        let leaks = ranked(leaks, |leak| leak.change);

        let common: Vec<_> = old_tests
            .iter()
            .filter_map(|(id, old)| Some((id, *old, *new_tests.get(id)?)))
            .collect();
        let (old_firsts, new_firsts) = (moved::first_uses(old, new), moved::first_uses(new, old));
        let tests = common.iter().filter_map(|&(id, before, after)| {
            // What one test makes for all is in the peak of whichever comes first.
            let less = |firsts: &BTreeMap<&str, Bytes>, higher: Bytes, lower: Bytes| {
                (higher - firsts.get(id).copied().unwrap_or_default()).max(lower.min(higher))
            };
            tolerance.change(
                less(&old_firsts, before, after),
                less(&new_firsts, after, before),
                true,
            )?;
            Some(TestPeak { id: (*id).to_owned(), change: tolerance.change(before, after, true)? })
        });
        let tests = ranked(tests, |test| test.change);

        let sites = paired(sites(old), sites(new)).filter_map(|(are_tensors, place, old, new)| {
            let change =
                tolerance.change(old.unwrap_or_default(), new.unwrap_or_default(), false)?;
            Some(SitePeak { place, are_tensors, change })
        });
        let has_tests = !(old.tests.is_empty() && new.tests.is_empty());
        let peak = tolerance.change(card_peak(old), card_peak(new), !has_tests);

        let mut notes = Vec::new();
        for (name, report, tests) in [("old", old, &old_tests), ("new", new, &new_tests)] {
            if !is_complete(report) {
                notes
                    .push(format!("The {name} run is incomplete, so it may hide leaks and peaks."));
            }
            if tests.len() > common.len() {
                let alone = count(tests.len() - common.len(), "test");
                notes.push(format!("{alone} finished only in the {name} run."));
            }
        }
        let changes = leaks.iter().map(|it| it.change).chain(tests.iter().map(|it| it.change));
        Self {
            schema: 1,
            simulated: old.simulated || new.simulated,
            old_verdict: old.verdict,
            new_verdict: new.verdict,
            is_complete: is_complete(new),
            regressions: changes.chain(peak).filter(|change| change.is_regression).count(),
            common_tests: common.len(),
            leaks,
            peak,
            tests,
            sites: ranked(sites, |site| site.change),
            notes,
        }
    }
}

impl Tolerance {
    pub(super) fn status(self, old: Bytes, new: Bytes) -> Status {
        let difference = old.0.abs_diff(new.0);
        match () {
            () if difference < self.bytes.0 => Status::Same,
            () if difference as f64 * 100.0 <= old.0 as f64 * self.percent => Status::Same,
            () if new > old => Status::Grown,
            () => Status::Shrunk,
        }
    }

    fn change(self, old: Bytes, new: Bytes, can_fail: bool) -> Option<Change> {
        let status = Some(self.status(old, new)).filter(|status| *status != Status::Same)?;
        Some(change(status, Some(old), Some(new), can_fail))
    }
}

fn change(status: Status, old: Option<Bytes>, new: Option<Bytes>, can_fail: bool) -> Change {
    let is_regression = can_fail && matches!(status, Status::New | Status::Grown);
    let (old_bytes, new_bytes) = (old.unwrap_or_default(), new.unwrap_or_default());
    Change { status, is_regression, old_bytes, new_bytes }
}

fn ranked<T>(items: impl Iterator<Item = T>, change: impl Fn(&T) -> Change) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.sort_by_key(|item| {
        let Change { is_regression, old_bytes, new_bytes, .. } = change(item);
        Reverse((is_regression, old_bytes.0.abs_diff(new_bytes.0)))
    });
    items
}

fn paired<Label: Ord + Clone>(
    old: Sizes<Label>,
    new: Sizes<Label>,
) -> impl Iterator<Item = (Label, SourceLine, Option<Bytes>, Option<Bytes>)> {
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).cloned().collect();
    keys.into_iter().map(move |key| {
        let (old, new) = (old.get(&key), new.get(&key));
        let line = new.or(old).and_then(|size| size.largest.1);
        let (label, file, function) = key;
        (label, SourceLine { file, function, line }, old.map(|it| it.bytes), new.map(|it| it.bytes))
    })
}

fn card_peak(report: &Report) -> Bytes {
    report.devices.iter().map(|device| device.peak_bytes).max().unwrap_or_default()
}

/// Of those that finished, the highest of their attempts.
fn test_peaks(report: &Report) -> BTreeMap<&str, Bytes> {
    let gaps = report.tests_with_gaps();
    let mut peaks = BTreeMap::<_, Bytes>::new();
    for test in report.tests.iter().filter(|it| it.within.is_none() && !gaps.contains(&*it.id)) {
        let peak = peaks.entry(test.id.as_str()).or_default();
        *peak = test.peak_bytes.max(*peak);
    }
    peaks
}

fn passed(report: &Report) -> BTreeSet<&str> {
    report.tests.iter().filter(|test| !test.raised).map(|test| &*test.id).collect()
}

fn leaks<'a>(findings: impl Iterator<Item = &'a Finding>) -> Sizes<Option<String>> {
    let blamed = findings.filter(|it| it.is_blamed());
    highest(blamed.map(|it| (it.attempt, it.owner(), &it.origin, it.bytes)))
}

fn sites(report: &Report) -> Sizes<bool> {
    highest(report.processes.iter().enumerate().flat_map(|(index, process)| {
        let tensors = process.tensor_sites.iter().map(|site| (true, site));
        // Which line made PyTorch's cache grow is chance, where the tensors are known.
        let others =
            process.sites.iter().filter(|it| !it.is_pytorch || process.tensor_sites.is_empty());
        let all = tensors.chain(others.map(|site| (false, site)));
        all.map(move |(is_tensor, site)| (index, is_tensor, &site.origin, site.bytes_at_peak))
    }))
}

/// Sums each place within a group, such as an attempt or a process, and keeps its highest sum.
fn highest<'a, Group: Ord, Label: Ord>(
    parts: impl Iterator<Item = (Group, Label, &'a Origin, Bytes)>,
) -> Sizes<Label> {
    let mut sums = BTreeMap::<_, Size>::new();
    for (group, label, origin, bytes) in parts {
        let SourceLine { file, function, line } = place(origin);
        let sum = sums.entry((group, (label, file, function))).or_default();
        *sum = Size { bytes: sum.bytes + bytes, largest: sum.largest.max((bytes, line)) };
    }
    let mut sums: Vec<_> = sums.into_iter().map(|((_, key), size)| (key, size)).collect();
    sums.sort_by_key(|(_, size)| size.bytes);
    let mut sizes = Sizes::new();
    sizes.extend(sums);
    sizes
}

fn place(origin: &Origin) -> SourceLine {
    let Some(site) = &origin.site else { return SourceLine::default() };
    let path = site.file.as_deref().or(site.module.as_deref()).unwrap_or_default();
    // An address moves with each build.
    let function = if site.function.contains("+0x") { "" } else { &site.function };
    SourceLine { file: file_name(path).to_owned(), function: function.to_owned(), line: site.line }
}
