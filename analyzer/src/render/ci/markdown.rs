//! Markdown for a step's summary. Users' text stands only in code, since GitHub makes links,
//! mentions and formulas of any other, escaped or not.

use std::cmp::Reverse;

use super::{excerpt, shortened};
use crate::render::{place, plain};
use crate::report::{Place, Report};
use crate::units::{Bytes, count};

/// These keep the whole within GitHub's 1 MiB.
const IN_FULL: usize = 10;
const ROWS: usize = 20;
const PEAKS: usize = 10;

pub fn render(report: &Report) -> String {
    let entries: Vec<_> = report.entries().collect();
    let mut parts = vec![format!("## gputrace: {}", report.headline())];
    parts.extend(entries.iter().take(IN_FULL).map(|it| block(&excerpt(it, &report.findings))));
    if entries.len() > IN_FULL {
        parts.push(places(report, &entries[IN_FULL..]));
    }
    if !report.listed.is_empty() {
        let rows = report.listed.iter().map(|sum| [sum.reason.to_owned(), cell(&sum.message)]);
        parts.push(folded("Listed, not failing", &table(["reason", "what"], rows)));
    }
    let mut tests: Vec<_> = report.tests.iter().filter(|it| it.peak_bytes > Bytes::ZERO).collect();
    tests.sort_by_key(|test| Reverse(test.peak_bytes));
    if !tests.is_empty() {
        let rows = tests.iter().take(PEAKS);
        let rows =
            rows.map(|it| [cell(&it.id), it.peak_bytes.to_string(), it.leaked_bytes.to_string()]);
        parts.push(folded("Highest peaks", &table(["test", "peak", "leaked"], rows)));
    }
    if !report.devices.is_empty() {
        let rows = report.devices.iter().map(|card| {
            let [peak, total] = [card.peak_bytes, card.total_bytes].map(|bytes| bytes.to_string());
            [format!("GPU {}", card.index), cell(&card.name), peak, total]
        });
        parts.push(folded("GPUs", &table(["GPU", "name", "peak", "total"], rows)));
    }
    let notes = report.notes.iter().take(ROWS).map(|note| shortened(&plain(note)));
    if !report.notes.is_empty() {
        parts.push(folded("Notes", &block(&notes.collect::<Vec<_>>().join("\n"))));
    }
    parts.join("\n\n") + "\n"
}

fn places(report: &Report, places: &[&Place]) -> String {
    let rows = places.iter().map(|entry| {
        let first = &report.findings[entry.findings[0]];
        let gpus: Vec<_> = entry.devices.iter().map(|held| report.label(&held.device)).collect();
        let several = (entry.tests.len() > 1).then(|| count(entry.tests.len(), "test"));
        [
            entry.kind.name().to_owned(),
            entry.bytes.to_string(),
            cell(&gpus.join(", ")),
            cell(&several.or(first.owner()).unwrap_or_default()),
            cell(&entry.line_to_mend().map(place).unwrap_or_default()),
        ]
    });
    table(["kind", "size", "GPU", "whose", "line"], rows)
}

fn folded(title: &str, body: &str) -> String {
    format!("<details><summary>{title}</summary>\n\n{body}\n\n</details>")
}

pub(super) fn table<const N: usize>(
    columns: [&str; N],
    mut rows: impl Iterator<Item = [String; N]>,
) -> String {
    let head = [columns.map(Into::into), columns.map(|_| "---".to_owned())];
    let shown = head.into_iter().chain(rows.by_ref().take(ROWS));
    let mut lines: Vec<_> = shown.map(|row| format!("| {} |", row.join(" | "))).collect();
    match rows.count() {
        0 => {}
        more => lines.push(format!("\nand {more} more in the JSON")),
    }
    lines.join("\n")
}

pub(super) fn cell(text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    let text = shortened(&plain(text)).replace('|', "\\|");
    let fence = fence(&text, 1);
    format!("{fence} {text} {fence}")
}

fn block(text: &str) -> String {
    let fence = fence(text, 3);
    format!("{fence}text\n{text}\n{fence}")
}

/// More backticks than the text has in a row.
fn fence(text: &str, least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}
