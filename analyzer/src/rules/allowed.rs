//! What the user has allowed or limited: markers and the baseline.

use std::collections::BTreeMap;

use super::{Case, Finding, Item, Reason, accused};
use crate::ledger::{Ledger, RawFrame, Span, SpanKind, StackRef, is_users_python};
use crate::settings::LeakKey;
use crate::units::Bytes;

pub fn leak_key(ledger: &Ledger, span: &Span, stack: StackRef) -> LeakKey {
    let frames = &ledger.stacks.all[stack].frames;
    let users = frames.iter().find(|frame| frame.python_file().is_some_and(is_users_python));
    let python = frames.iter().find(|frame| frame.python_file().is_some());
    let (path, function) = match users.or(python).or(frames.first()) {
        Some(RawFrame::Python { file, function, .. }) => (&**file, &**function),
        Some(RawFrame::Native { module, .. }) => (ledger.stacks.modules[*module].path.as_str(), ""),
        _ => ("", ""),
    };
    let is_fixture = matches!(span.kind, SpanKind::Fixture { .. });
    LeakKey {
        owner: format!("{}{}", if is_fixture { "fixture " } else { "" }, span.name),
        file: path.rsplit('/').next().unwrap_or(path).to_owned(),
        function: function.to_owned(),
    }
}

pub(super) fn apply(case: &Case, items: &mut [Item]) {
    if !case.settings.baseline.leaks().is_empty() {
        let mut by_key = BTreeMap::<_, Vec<&mut Item>>::new();
        for item in accused(items) {
            by_key
                .entry(leak_key(case.ledger, case.span, item.leftover.facts.stack))
                .or_default()
                .push(item);
        }
        for (key, items) in by_key {
            excuse(items, case.settings.baseline.allowance(&key), Reason::Baselined);
        }
    }
    excuse(accused(items).collect(), case.span.allowed, Reason::Allowed);
}

fn excuse(items: Vec<&mut Item>, allowance: Option<Bytes>, reason: Reason) {
    let total: Bytes = items.iter().map(|item| item.leftover.facts.bytes).sum();
    if allowance.is_some_and(|allowance| total <= allowance) {
        items.into_iter().for_each(|item| item.reason = Some(reason));
    }
}

pub(super) fn over_limit(case: &Case) -> Option<Finding> {
    let (span, peak) = (case.span, case.span.peak());
    let limit = span.limit.filter(|limit| peak > *limit)?;
    let busiest = span.figures.iter().max_by_key(|(_, figures)| figures.peak - figures.before);
    Some(Finding {
        bytes: peak,
        span: Some(case.id),
        device: busiest.map(|(device, _)| *device),
        pid: Some(case.runner.identity.1.pid),
        words: Some((
            format!("{} held {peak} at its peak, and its limit is {limit}.", span.name),
            "allocate less at once, or raise the figure in its gputrace_max_peak marker".to_owned(),
        )),
        ..Finding::new(Reason::OverLimit)
    })
}
