//! Engines for a terminal: what their memory went to, and which settings work.

use super::plain;
use crate::engines::Fraction;
use crate::report::Report;
use crate::report::engines::{Budget, Engine, Source};

fn heading(report: &Report, engine: &Engine) -> String {
    let Engine { engine: family, pid, name, total_bytes, .. } = engine;
    let card = report.label(&engine.device);
    let starter = engine.started_by.as_ref().map(|by| format!(", started by {by}"));
    let starter = starter.unwrap_or_default();
    format!("{family} in pid {pid} ({name}), on {card} of {total_bytes}{starter}")
}

/// The heading, then a line for each part.
pub fn breakdown(report: &Report, engine: &Engine) -> Vec<String> {
    let rows = engine.breakdown.rows().into_iter();
    let rows = rows.map(|(name, bytes)| format!("  {name:<16}{bytes:>11}"));
    [plain(&heading(report, engine))].into_iter().chain(rows).collect()
}

/// The advice first, then the table and the sums behind it.
pub fn budget(budget: &Budget) -> Vec<String> {
    let mut lines = vec![format!("{}: {}", budget.engine, budget.advice), String::new()];
    lines.push(format!("  {:<8}{:>11}{:>12}", "setting", "KV cache", "slack"));
    for row in &budget.table {
        let is = |fraction: Option<f64>| fraction == Some(row.fraction);
        let own =
            Some(budget.current.fraction).filter(|_| budget.fraction_source != Source::Recommended);
        let remarks = [
            (!row.boots, "does not boot"),
            (is(budget.min_fraction), "the lowest that boots"),
            (row.boots && !row.fits, "too little slack"),
            (is(budget.recommended_fraction) && row.fits, "recommended"),
            (is(budget.recommended_fraction) && !row.fits, "recommended once the others change"),
            (is(budget.max_fraction), "the highest that leaves the slack"),
            (is(own), source(budget.fraction_source)),
        ];
        let remarks: Vec<_> = remarks.iter().filter(|(is, _)| *is).map(|(_, text)| *text).collect();
        let [kv, slack] = [row.kv_bytes, row.slack_bytes]
            .map(|bytes| if row.boots { bytes.to_string() } else { "-".to_owned() });
        let line =
            format!("  {:<8}{kv:>11}{slack:>12}  {}", Fraction(row.fraction), remarks.join("; "));
        lines.push(line.trim_end().to_owned());
    }
    lines.push(String::new());
    lines.extend(budget.arithmetic.iter().map(|line| format!("  {line}")));
    lines.extend(budget.assumptions.iter().map(|line| format!("  note: {line}")));
    lines
}

fn source(source: Source) -> &'static str {
    match source {
        Source::Given => "as given",
        Source::CommandLine | Source::Message => "as it ran",
        Source::Pool => "as it ran, by its pool's size",
        Source::Refusal => "it refused at this or less",
        Source::Default => "assumed",
        Source::Recommended => "recommended",
    }
}
