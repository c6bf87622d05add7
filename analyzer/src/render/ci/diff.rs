//! What changed between two runs, for a terminal and as Markdown.

use super::markdown::{cell, table};
use crate::report::diff::{Change, Diff, SourceLine, Status};
use crate::text::plain;
use crate::units::{Bytes, count};

const ROWS: usize = 20;

struct Row<'a> {
    change: &'a Change,
    subject: String,
}

fn sections(diff: &Diff) -> impl Iterator<Item = (&'static str, Vec<Row<'_>>)> {
    let row = |change, subject| Row { change, subject };
    let leaks = diff.leaks.iter().map(|leak| match (&leak.owner, place(&leak.place)) {
        (Some(owner), Some(place)) => row(&leak.change, format!("{owner}, at {place}")),
        (owner, place) => row(&leak.change, owner.clone().or(place).unwrap_or_default()),
    });
    let tests = diff.tests.iter().map(|test| row(&test.change, test.id.clone()));
    let sites = diff.sites.iter().map(|site| {
        let place = place(&site.place).unwrap_or_else(|| "no stack".to_owned());
        row(&site.change, place + if site.are_tensors { " (tensors)" } else { "" })
    });
    let run = diff.peak.iter().map(|change| row(change, "the fullest GPU".to_owned()));
    let all = [
        ("Leaks", leaks.collect::<Vec<_>>()),
        ("Peak of the run", run.collect()),
        ("Peaks by test", tests.collect()),
        ("Bytes at a process's peak, by line", sites.collect()),
    ];
    all.into_iter().filter(|(_, rows)| !rows.is_empty())
}

fn place(SourceLine { file, function, line }: &SourceLine) -> Option<String> {
    let line = line.map(|line| format!(":{line}")).unwrap_or_default();
    let function = if function.is_empty() { String::new() } else { format!(" in {function}") };
    (!file.is_empty()).then(|| format!("{file}{line}{function}"))
}

fn headline(diff: &Diff) -> String {
    let mended = diff.leaks.iter().filter(|leak| leak.change.status == Status::Mended).count();
    let mut parts = vec![match diff.regressions {
        0 => "no regression".to_owned(),
        number => count(number, "regression"),
    }];
    parts.extend((mended > 0).then(|| format!("{} mended", count(mended, "leak"))));
    let simulated = if diff.simulated { ", simulated GPU" } else { "" };
    format!("{} ({} in both runs{simulated})", parts.join(", "), count(diff.common_tests, "test"))
}

/// The status, in capitals for a regression, and then the old size, the new one and their difference.
fn figures(change: &Change) -> [String; 4] {
    let Change { old_bytes: old, new_bytes: new, .. } = *change;
    let status = change.status.name();
    let difference = match new.cmp(&old) {
        _ if change.status == Status::Unknown => String::new(),
        std::cmp::Ordering::Equal => String::new(),
        std::cmp::Ordering::Greater => format!("+{}", new - old),
        std::cmp::Ordering::Less => format!("-{}", old - new),
    };
    let size = |bytes: Bytes| if bytes == Bytes::ZERO { "-".to_owned() } else { bytes.to_string() };
    let status = if change.is_regression { status.to_uppercase() } else { status.to_owned() };
    [status, size(old), size(new), difference]
}

pub fn text(diff: &Diff) -> String {
    let line = |[status, old, new, difference]: [String; 4], subject: &str| {
        format!("  {status:8}{old:>12}{new:>12}{difference:>13}  {}", plain(subject))
    };
    let mut lines = vec![format!("gputrace: {}", headline(diff))];
    for (title, rows) in sections(diff) {
        let head = line(["", "old", "new", "change"].map(Into::into), "");
        lines.extend([String::new(), title.to_owned(), head.trim_end().to_owned()]);
        lines.extend(rows.iter().take(ROWS).map(|row| line(figures(row.change), &row.subject)));
        if rows.len() > ROWS {
            lines.push(format!("  and {} more in the JSON", rows.len() - ROWS));
        }
    }
    lines.extend((!diff.notes.is_empty()).then(String::new));
    lines.extend(diff.notes.iter().map(|note| format!("note: {note}")));
    lines.join("\n") + "\n"
}

pub fn markdown(diff: &Diff) -> String {
    let mut parts = vec![format!("## gputrace: {}", headline(diff))];
    for (title, rows) in sections(diff) {
        let rows = rows.iter().map(|row| {
            let [status, old, new, difference] = figures(row.change);
            [status, cell(&row.subject), old, new, difference]
        });
        parts.extend([format!("### {title}"), table(["", "what", "old", "new", "change"], rows)]);
    }
    parts.extend(diff.notes.iter().map(|note| format!("> {note}")));
    parts.join("\n\n") + "\n"
}
