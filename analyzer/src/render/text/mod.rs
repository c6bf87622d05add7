//! The report for a terminal, in full or as the summary at the end of a run.

mod entry;
mod holders;
mod processes;

pub use entry::{entry, victim};

use super::{place, plain, plan};
use crate::report::{Finding, Kind, Report, SIMULATED, Sum};
use crate::units::{Bytes, count};

const CALLERS: usize = 3;
const SUMMARY_ENTRIES: usize = 5;
/// A sum is followed by this many of its findings.
const EXAMPLES: usize = 5;
const LISTED: usize = 20;
const SITES: usize = 5;

/// The headline, and the first few places and gaps in full.
fn entries(report: &Report, most: usize) -> Vec<String> {
    let mut lines = vec![format!("gputrace: {}", report.headline())];
    let failing = report.places.iter().filter(|place| place.fails).count();
    let shown: Vec<_> = report.entries().take(most).collect();
    for (index, place) in shown.iter().enumerate() {
        lines.push(String::new());
        if index == failing + report.gaps.len() && failing > 0 {
            lines.extend(["The rest do not fail the run.".to_owned(), String::new()]);
        }
        lines.extend(entry(place, &report.findings, CALLERS));
    }
    if let more @ 1.. = report.places.len() + report.gaps.len() - shown.len() {
        lines.extend([String::new(), format!("and {more} more; `gputrace report` shows them all")]);
    }
    if let Some(pointer) = pointer(shown.iter().map(|place| place.reason)) {
        lines.extend([String::new(), pointer]);
    }
    lines
}

/// Where to read about those reasons.
pub fn pointer<'a>(reasons: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut seen = foldhash::HashSet::default();
    let commands =
        reasons.filter(|it| seen.insert(*it)).map(|it| format!("`gputrace explain {it}`"));
    let commands = commands.reduce(|all, next| format!("{all}, {next}"))?;
    Some(format!("For an example and its fix: {commands}"))
}

pub fn summary(report: &Report) -> String {
    let mut lines = entries(report, SUMMARY_ENTRIES);
    if lines.len() > 1 {
        lines.push(String::new());
    }
    let sums: Vec<_> = report.listed.iter().filter(|sum| !sum.is_routine).collect();
    lines.extend((!sums.is_empty()).then(|| "listed, not failing:".to_owned()));
    for sum in sums {
        // A growth that is in doubt may be what the reader is looking for, so its line is named.
        let examples = if sum.kind == Kind::Growth { EXAMPLES } else { 0 };
        lines.extend(listed(report, sum, examples).iter().map(|line| format!("  {}", plain(line))));
    }
    lines.extend(report.schedules.iter().flat_map(|it| plan::schedule(it, plan::LISTED)));
    lines.extend(
        report
            .notes
            .iter()
            .filter(|note| *note != SIMULATED)
            .map(|note| plain(&format!("note: {note}"))),
    );
    lines.join("\n") + "\n"
}

pub fn render(report: &Report) -> String {
    let mut lines = entries(report, usize::MAX);
    let sums = report.listed.iter().flat_map(|sum| listed(report, sum, EXAMPLES));
    let sections = [
        ("Out of memory, for the causes above", victims(report)),
        ("Engines", engines(report)),
        ("Schedule", report.schedules.iter().flat_map(|it| plan::schedule(it, LISTED)).collect()),
        ("Listed, not failing", sums.collect()),
        ("Segments of PyTorch's cache that small tensors pin", fragments(report)),
        ("GPUs", cards(report)),
        ("Processes, with what each held at its last record", processes::render(report)),
        ("Notes", report.notes.clone()),
    ];
    for (title, body) in sections.into_iter().filter(|(_, body)| !body.is_empty()) {
        lines.extend([String::new(), title.to_owned()]);
        lines.extend(body.iter().map(|line| format!("  {}", plain(line))));
    }
    lines.join("\n") + "\n"
}

fn capped(lines: impl Iterator<Item = String>, most: usize, indent: &str) -> Vec<String> {
    let mut lines: Vec<_> = lines.collect();
    if lines.len() > most + 1 {
        let more = lines.drain(most..).count();
        lines.push(format!("{indent}and {more} more in the JSON report"));
    }
    lines
}

fn victims(report: &Report) -> Vec<String> {
    let victims = report.places.iter().flat_map(|place| &place.victim_findings);
    let victims = victims.map(|index| &report.findings[*index]);
    let mut victims: Vec<_> = victims.filter_map(|it| Some((it, it.oom.as_ref()?))).collect();
    victims.sort_by(|(_, a), (_, b)| a.seconds.total_cmp(&b.seconds));
    let lines = victims.into_iter().map(|(finding, _)| {
        format!("{} ({})", finding.message.trim_end_matches('.'), finding.reason)
    });
    capped(lines, LISTED, "")
}

fn engines(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for engine in report.engines.iter().take(SITES) {
        lines.extend(super::engines::breakdown(report, engine));
        lines.push(format!("  {}", engine.budget.advice));
    }
    if let Some(more @ 1..) = report.engines.len().checked_sub(SITES) {
        lines.push(format!("and {more} more; `gputrace budget` shows them all"));
    }
    lines
}

/// A sum, and then its largest findings.
fn listed(report: &Report, sum: &Sum, examples: usize) -> Vec<String> {
    let findings = sum.findings.iter().map(|index| &report.findings[*index]);
    let mut examples = findings.take(if sum.is_routine { 0 } else { examples }).map(brief);
    let only = if sum.findings.len() == 1 { examples.next() } else { None };
    let message = only.unwrap_or_else(|| sum.message.trim_end_matches('.').to_owned());
    let examples = examples.map(|line| format!("{:14}{line}", ""));
    [format!("{:11} {message}", sum.reason)].into_iter().chain(examples).collect()
}

fn brief(finding: &Finding) -> String {
    let site = finding.origin.distinct_site.as_ref().map(|site| format!(" [{}]", place(site)));
    format!("{}{}", finding.message.trim_end_matches('.'), site.unwrap_or_default())
}

fn fragments(report: &Report) -> Vec<String> {
    let all = report
        .processes
        .iter()
        .flat_map(|process| process.fragments.iter().map(|fragment| (process.pid, fragment)));
    let lines = all.map(|(pid, fragment)| {
        let (tensors, used) = (
            count(fragment.tensor_count, "tensor"),
            fragment.segment_bytes - fragment.unused_bytes,
        );
        let site = fragment
            .tensors
            .first()
            .and_then(|tensor| tensor.origin.distinct_site.as_ref())
            .map(place)
            .unwrap_or_default();
        format!("{} in pid {pid}, for {used} in {tensors}: {site}", fragment.segment_bytes)
    });
    capped(lines, SITES, "")
}

fn cards(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for device in &report.devices {
        lines.push(format!(
            "GPU {}  {}, {}: at most {} allocated",
            device.index, device.name, device.total_bytes, device.peak_bytes
        ));
        if let Some(card) = device.fullest.filter(|card| card.used_bytes != Bytes::ZERO) {
            let sign = if card.unexplained_bytes < 0 { '-' } else { '+' };
            lines.push(format!(
                "       fullest sample: {} used = {} traced + {} driver overhead + {} foreign {sign} {} unexplained",
                card.used_bytes,
                card.traced_bytes,
                card.overhead_bytes,
                card.foreign_bytes,
                Bytes(card.unexplained_bytes.unsigned_abs()),
            ));
        }
    }
    lines
}
