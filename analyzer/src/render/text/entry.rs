//! One place to mend, as a block of lines.

use super::holders;
use crate::render::{place, plain};
use crate::report::{Finding, Frame, Kind, Place};
use crate::units::count;

const INDENT: &str = "      ";

/// A place in full. `findings` are those that it has the indexes of, and `calls` is how many of the
/// user's lines to show on each side of the line to mend.
pub fn entry(entry: &Place, findings: &[Finding], calls: usize) -> Vec<String> {
    let (first, mut lines) = (&findings[entry.findings[0]], Vec::new());
    lines.extend(entry.stored_at.iter().flat_map(|line| quoted("stored at", line, "")));
    if let Some(site) = &entry.site {
        let noun = if entry.are_tensors { "tensor" } else { "allocation" };
        let is_counted = entry.allocations > 1 && first.is_left() && entry.parts.is_empty();
        let many = is_counted.then(|| format!(" ({})", count(entry.allocations, noun)));
        lines.extend(quoted(entry.site_label, site, &many.unwrap_or_default()));
        if let Some(forward) = &first.origin.forward_site {
            lines.extend(quoted("in the backward pass of", forward, ""));
        }
        let each = |label: &'static str| move |frame| format!("{label} {}", place(frame));
        lines.extend(entry.through.iter().take(calls).map(each("through")));
        let callers = entry.callers.iter().filter(|frame| frame.source.is_some());
        lines.extend(callers.take(calls).map(each("called from")));
    }
    lines.extend(entry.details.iter().cloned());
    lines.extend(holders::card(first));
    lines.extend(entry.effects.iter().cloned());
    let is_note = matches!(entry.kind, Kind::Leak | Kind::Growth) && !entry.fails;
    block(if is_note { "note" } else { entry.kind.name() }, &entry.message, lines, &entry.fix)
}

fn quoted(label: &str, frame: &Frame, ending: &str) -> impl Iterator<Item = String> {
    let source = frame.source.iter().map(|source| format!("    {source}"));
    [format!("{label} {}{ending}", place(frame))].into_iter().chain(source)
}

/// An `oom` in a few lines, with its culprit and none of the other holders.
pub fn victim(finding: &Finding) -> Vec<String> {
    let culprit = finding.holders.iter().find(|holder| holder.is_culprit);
    let culprit = culprit.map(|holder| holders::line(holder).trim_start().to_owned());
    let mut lines = finding.details.clone();
    lines.splice(lines.len().min(1)..lines.len().min(1), culprit);
    block(finding.kind.name(), &finding.message, lines, &finding.fix)
}

fn block(heading: &str, message: &str, lines: Vec<String>, fix: &Option<String>) -> Vec<String> {
    let first = format!("{:5} {}", heading.to_uppercase(), message.trim_end_matches('.'));
    let lines = lines.into_iter().chain(fix.iter().map(|fix| format!("fix: {fix}")));
    let lines = [first].into_iter().chain(lines.map(|line| format!("{INDENT}{line}")));
    lines.map(|line| plain(&line)).collect()
}
