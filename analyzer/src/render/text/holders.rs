//! Who held the card at a failure, in lines that sum to it.

use crate::render::place;
use crate::report::{Finding, Holder};
use crate::units::{Bytes, count};

const SHOWN: usize = 4;

pub(super) fn line(holder: &Holder) -> String {
    let Holder { pid, name, bytes, .. } = holder;
    let parts = [
        holder.pool.as_ref().map(|pool| format!(", reserved by {pool}")),
        holder.test.as_ref().map(|test| format!(", for {test}")),
        holder.fixture.as_ref().map(|fixture| format!(", in the fixture `{fixture}`")),
        holder.site.as_ref().map(|site| format!(", at {}", place(site))),
    ];
    format!("{bytes:>13} in pid {pid} ({name}){}", parts.into_iter().flatten().collect::<String>())
}

/// Nothing, unless the finding is an `oom`.
pub(super) fn card(finding: &Finding) -> Vec<String> {
    let Some(oom) = &finding.oom else { return Vec::new() };
    let mut lines = vec![format!("the card's {} at that instant:", oom.total_bytes)];
    let culprit = finding.holders.iter().position(|holder| holder.is_culprit);
    let (shown, rest): (Vec<_>, Vec<_>) =
        finding.holders.iter().enumerate().partition(|(at, _)| *at < SHOWN || Some(*at) == culprit);
    lines.extend(shown.into_iter().map(|(_, holder)| line(holder)));
    let sign = if oom.unexplained_bytes < 0 { "-" } else { "" };
    let unexplained = Bytes(oom.unexplained_bytes.unsigned_abs());
    let terms = [
        (
            "",
            rest.iter().map(|(_, holder)| holder.bytes).sum(),
            format!("in {}", count(rest.len(), "more holder")),
        ),
        ("", oom.overhead_bytes, "driver overhead".to_owned()),
        (sign, unexplained, "not accounted for, such as contexts that were not sampled".to_owned()),
    ];
    let terms = terms.into_iter().filter(|(_, bytes, _)| *bytes != Bytes::ZERO);
    lines.extend(
        terms.map(|(sign, bytes, what)| format!("{:>13} {what}", format!("{sign}{bytes}"))),
    );
    lines.push(format!("{:>13} free", oom.free_bytes));
    lines
}
