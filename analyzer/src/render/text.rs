//! The report for a terminal, in full or as the summary at the end of a run.

mod holders;

use std::cmp::Reverse;

use super::{headline, label, place, plain};
use crate::report::{Finding, Kind, Process, Report};
use crate::units::{Bytes, count};

const INDENT: &str = "      ";
const CALLERS: usize = 3;
const SUMMARY_FINDINGS: usize = 5;
const LISTED: usize = 20;
const SITES: usize = 5;

/// A finding in full. `callers` is how many of the user's frames to show above the site.
pub fn finding(finding: &Finding, callers: usize) -> Vec<String> {
    let mut lines = finding.details.clone();
    let victims = (!finding.victims.is_empty()).then(|| lines.pop()).flatten();
    if let Some(site) = &finding.origin.site {
        let many = if finding.allocations > 1 {
            format!(
                " ({})",
                count(
                    finding.allocations,
                    if finding.are_tensors { "tensor" } else { "allocation" }
                )
            )
        } else {
            String::new()
        };
        let verb = if matches!(finding.kind, Kind::PoolFull | Kind::Oom) {
            "refused"
        } else {
            "allocated"
        };
        lines.push(format!("{verb} at {}{many}", place(site)));
        lines.extend(site.source.iter().map(|source| format!("    {source}")));
        let outer = finding.origin.stack.iter().skip_while(|frame| *frame != site).skip(1);
        let outer = outer.filter(|frame| frame.is_users && frame.source.is_some());
        lines.extend(outer.take(callers).map(|frame| format!("called from {}", place(frame))));
    }
    lines.extend(holders::card(finding));
    lines.extend(victims);
    block(finding, lines)
}

/// An `oom` in a few lines, with its culprit and none of the other holders.
pub fn victim(finding: &Finding) -> Vec<String> {
    let culprit = finding.holders.iter().find(|holder| holder.is_culprit);
    let culprit = culprit.map(|holder| holders::line(holder).trim_start().to_owned());
    let mut lines = finding.details.clone();
    lines.splice(lines.len().min(1)..lines.len().min(1), culprit);
    block(finding, lines)
}

/// The lines between a finding's heading and its fix.
fn block(finding: &Finding, mut lines: Vec<String>) -> Vec<String> {
    lines.extend(finding.fix.iter().map(|fix| format!("fix: {fix}")));
    let heading =
        if finding.kind == Kind::Leak && !finding.fails { "note" } else { label(finding.kind) };
    let first = format!("{:5} {}", heading.to_uppercase(), finding.message.trim_end_matches('.'));
    [first]
        .into_iter()
        .chain(lines.into_iter().map(|line| format!("{INDENT}{line}")))
        .map(|line| plain(&line))
        .collect()
}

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
            .filter(|note| !note.contains("simulated driver"))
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
        ("Processes, with what each held at its last record", processes(report)),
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

fn processes(report: &Report) -> Vec<String> {
    let has_memory = |process: &&Process| {
        !process.sites.is_empty()
            || !process.pinned_host_sites.is_empty()
            || process.imported_bytes != Bytes::ZERO
    };
    let mut processes: Vec<_> = report.processes.iter().filter(has_memory).collect();
    processes.sort_by_key(|process| Reverse((process.held_bytes, process.peak_bytes)));
    let mut lines = Vec::new();
    for process in processes.iter().take(LISTED) {
        let apart = [
            (process.pinned_host_bytes, "pinned on the host"),
            (process.imported_bytes, "opened from others"),
        ];
        let apart = apart
            .iter()
            .filter(|(bytes, _)| *bytes != Bytes::ZERO)
            .map(|(bytes, what)| format!(", {bytes} {what}"));
        let (pid, name, held, peak) =
            (process.pid, &process.name, process.held_bytes, process.peak_bytes);
        lines.push(format!("pid {pid} ({name}): {held}, peak {peak}{}", apart.collect::<String>()));
        // Which line made the cache grow says little; which lines hold tensors says more.
        let has_tensors = !process.tensor_sites.is_empty();
        let outside = process.sites.iter().filter(|site| !(has_tensors && site.is_pytorch));
        let mut sites: Vec<_> = process
            .tensor_sites
            .iter()
            .map(|site| (site, "tensor"))
            .chain(outside.map(|site| (site, "allocation")))
            .collect();
        sites.sort_by_key(|(site, _)| Reverse((site.held_bytes, site.bytes_at_peak)));
        for (uuid, torch) in
            process.devices.iter().filter_map(|device| Some((&device.device, device.pytorch?)))
        {
            lines.push(format!(
                "  PyTorch on {}: {} allocated of {} reserved",
                report.label(uuid),
                torch.allocated_bytes,
                torch.reserved_bytes
            ));
        }
        let sites = sites.into_iter().map(|(site, noun)| {
            let (bytes, how) = match (site.held_bytes, site.freed_with_context_bytes) {
                (Bytes::ZERO, Bytes::ZERO) => {
                    (site.bytes_at_peak, "at the peak, since freed".to_owned())
                }
                (Bytes::ZERO, dropped) => (dropped, "freed only with its context".to_owned()),
                (held, _) => (held, format!("in {}", count(site.held_allocations, noun))),
            };
            (bytes, how, site)
        });
        let sites = sites.filter(|(bytes, ..)| *bytes != Bytes::ZERO).map(|(bytes, how, site)| {
            let device = site.device.as_ref().map(|uuid| report.label(uuid)).unwrap_or_default();
            format!(
                "  {bytes:>11} on {device} {how}: {}",
                site.origin.site.as_ref().map_or("no stack".to_owned(), place)
            )
        });
        lines.extend(capped(sites, SITES, "  "));
    }
    if processes.len() > LISTED {
        lines.push(format!("and {} more in the JSON report", processes.len() - LISTED));
    }
    lines
}
