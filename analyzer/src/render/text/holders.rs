//! Who held the card at a failure, in lines that sum to it.

use crate::render::place;
use crate::report::{Finding, Holder};
use crate::units::{Bytes, count};

const SHOWN: usize = 4;

pub(super) fn line(holder: &Holder) -> String {
    let Holder { pid, name, bytes, .. } = holder;
    let reserve = holder.pool.as_ref().map(|pool| format!(", reserved by {pool}"));
    let parts = [
        holder.rank.map(|rank| format!(", rank {rank}")),
        holder.purpose.map(|part| format!(", as {part}")).or(reserve),
        holder.test.as_ref().map(|test| format!(", for {test}")),
        holder.fixture.as_ref().map(|fixture| format!(", in the fixture `{fixture}`")),
        match (&holder.forward_site, &holder.distinct_site) {
            (Some(forward), _) => Some(format!(", for {}", place(forward))),
            (None, site) => site.as_ref().map(|site| format!(", at {}", place(site))),
        },
    ];
    format!("{bytes:>13} in pid {pid} ({name}){}", parts.into_iter().flatten().collect::<String>())
}

/// Nothing, unless the finding is an `oom`.
pub(super) fn card(finding: &Finding) -> Vec<String> {
    let Some(oom) = &finding.oom else { return Vec::new() };
    let mut lines = vec![format!("who held the GPU's {} at that moment:", oom.total_bytes)];
    let holders = finding.holders_by_line();
    let culprit = holders.iter().position(|holder| holder.is_culprit);
    let (shown, rest): (Vec<_>, Vec<_>) =
        holders.iter().enumerate().partition(|(at, _)| *at < SHOWN || Some(*at) == culprit);
    lines.extend(shown.iter().map(|(_, holder)| {
        let is_alike =
            |other: &Holder| other.distinct_site == holder.site && other.caller != holder.caller;
        let caller = holder.caller.as_ref().filter(|_| shown.iter().any(|it| is_alike(it.1)));
        line(holder) + &caller.map(|it| format!(", called from {}", place(it))).unwrap_or_default()
    }));
    let sign = if oom.unexplained_bytes < 0 { "-" } else { "" };
    let unexplained = Bytes(oom.unexplained_bytes.unsigned_abs());
    let terms = [
        (
            "",
            rest.iter().map(|(_, holder)| holder.bytes).sum(),
            format!("in {}", count(rest.len(), "more holder")),
        ),
        ("", oom.overhead_bytes, "driver overhead".to_owned()),
        (sign, unexplained, "other, such as CUDA contexts that were not measured".to_owned()),
    ];
    let terms = terms.into_iter().filter(|(_, bytes, _)| *bytes != Bytes::ZERO);
    lines.extend(
        terms.map(|(sign, bytes, what)| format!("{:>13} {what}", format!("{sign}{bytes}"))),
    );
    lines.push(format!("{:>13} free", oom.free_bytes));
    let mut others: Vec<_> = oom.contexts.iter().filter(|it| Some(it.pid) != finding.pid).collect();
    others.sort_by_key(|context| !context.is_stray);
    if !others.is_empty() {
        lines.push(
            "those rows include the CUDA contexts of other processes (~ is an estimate):"
                .to_owned(),
        );
    }
    lines.extend(others.iter().take(SHOWN).map(|context| {
        let about = if context.is_sampled { "" } else { "~" };
        let parts = [
            context.rank.map(|rank| format!(", rank {rank}")),
            context.is_stray.then(|| ", which belongs on another GPU".to_owned()),
            context.site.as_ref().map(|site| format!(", made at {}", place(site))),
        ];
        let (bytes, parts) = (format!("{about}{}", context.bytes), parts.into_iter().flatten());
        format!("{bytes:>13} in pid {} ({}){}", context.pid, context.name, String::from_iter(parts))
    }));
    if let Some(rest @ [_, ..]) = others.get(SHOWN..) {
        let bytes: Bytes = rest.iter().map(|context| context.bytes).sum();
        lines.push(format!("{bytes:>13} in {}", count(rest.len(), "more process")));
    }
    lines
}
