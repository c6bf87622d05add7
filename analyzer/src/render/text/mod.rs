//! The report for a terminal, in full or as the summary at the end of a run.

mod finding;
mod holders;
mod processes;

pub use finding::{finding, victim};

use super::{headline, label, place, plain};
use crate::report::{Kind, Report, SIMULATED};
use crate::units::{Bytes, count};

const CALLERS: usize = 3;
const SUMMARY_FINDINGS: usize = 5;
const LISTED: usize = 20;
const SITES: usize = 5;

fn urgent(report: &Report, most: usize, lines: &mut Vec<String>) {
    let urgent: Vec<_> = report.findings.iter().filter(|finding| finding.urgent).collect();
    for found in urgent.iter().take(most) {
        lines.push(String::new());
        lines.extend(finding(found, CALLERS));
    }
    if urgent.len() > most {
        lines.extend([
            String::new(),
            format!("and {} more; `gputrace report` shows them all", urgent.len() - most),
        ]);
    }
}

pub fn summary(report: &Report) -> String {
    let mut lines = vec![format!("gputrace: {}", headline(report))];
    urgent(report, SUMMARY_FINDINGS, &mut lines);
    let kinds = [Kind::Leak, Kind::Late, Kind::Cycle, Kind::Cached, Kind::Foreign]
        .into_iter()
        .filter_map(|kind| {
            let listed = report
                .findings
                .iter()
                .filter(|finding| finding.kind == kind && !finding.urgent)
                .count();
            (listed > 0).then(|| format!("{listed} {}", label(kind)))
        });
    let kinds = kinds.collect::<Vec<_>>().join(", ");
    if lines.len() > 1 {
        lines.push(String::new());
    }
    if !kinds.is_empty() {
        lines.push(format!("listed, not failing: {kinds}"));
    }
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
    let mut lines = vec![format!("gputrace: {}", headline(report))];
    urgent(report, usize::MAX, &mut lines);
    let sections = [
        ("Out of memory, for the causes above", victims(report)),
        ("Engines", engines(report)),
        ("Listed, not failing", listed(report)),
        ("Segments of PyTorch's cache that small tensors pin", fragments(report)),
        ("Cards", cards(report)),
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
    let mut victims: Vec<_> = report
        .findings
        .iter()
        .filter(|finding| !finding.urgent)
        .filter_map(|finding| Some((finding, finding.oom.as_ref()?)))
        .collect();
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

fn listed(report: &Report) -> Vec<String> {
    let listed =
        report.findings.iter().filter(|finding| !finding.urgent && finding.kind != Kind::Oom);
    let lines = listed.map(|finding| {
        let site = finding
            .origin
            .site
            .as_ref()
            .map(|site| format!(" [{}]", place(site)))
            .unwrap_or_default();
        format!("{:8} {}{site}", label(finding.kind), finding.message.trim_end_matches('.'))
    });
    capped(lines, LISTED, "")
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
            .and_then(|tensor| tensor.origin.site.as_ref())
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
