use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Runs, emit};
use crate::render;
use crate::report::Report;

/// Write the report of a run
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    runs: Runs,
    /// [default: by the ending of FILE, or text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write to FILE, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let ending = arguments.output.as_ref().and_then(|path| path.extension()?.to_str());
    let format = arguments.format.or_else(|| clap::ValueEnum::from_str(ending?, true).ok());
    let report = arguments.runs.report()?;
    let text = match format.unwrap_or(Format::Text) {
        Format::Text => render::text::render(&report),
        Format::Json => json(&report)?,
        Format::Html => render::html::render(&report)?,
    };
    emit(&text, arguments.output.as_ref()).map(|()| 0)
}

pub fn json(report: &Report) -> Result<String> {
    Ok(serde_json::to_string_pretty(report)? + "\n")
}

/// Writes the run's page into its folder, and gives the line that says so.
pub fn write_page(directory: &Path, report: &Report) -> Result<String> {
    let path = directory.join("report.html");
    emit(&render::html::render(report)?, Some(&path))?;
    Ok(format!("report: {}\n", path.display()))
}
