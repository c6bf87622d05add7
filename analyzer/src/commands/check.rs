use anyhow::Result;

use super::{Runs, TextOrJson, emit, report};
use crate::render;
use crate::report::Verdict;

/// Judge a run: exit 0 if clean, 1 on failing findings, 2 if unreadable, 3 if incomplete
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    runs: Runs,
    #[arg(long, value_enum, default_value_t)]
    format: TextOrJson,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let report = arguments.runs.report()?;
    let text = match arguments.format {
        TextOrJson::Text => render::text::summary(&report),
        TextOrJson::Json => report::json(&report)?,
    };
    emit(&text, None)?;
    Ok(match report.verdict {
        Verdict::Clean => 0,
        Verdict::Findings => 1,
        Verdict::Incomplete => 3,
    })
}
