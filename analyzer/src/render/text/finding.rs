//! One finding, as a block of lines.

use super::holders;
use crate::render::{label, place, plain};
use crate::report::{Finding, Kind};
use crate::units::count;

const INDENT: &str = "      ";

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
