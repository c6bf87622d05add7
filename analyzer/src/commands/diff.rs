use std::path::PathBuf;

use anyhow::Result;

use super::report::{by_ending, json};
use super::{Runs, emit};
use crate::render::ci;
use crate::report::diff::{Diff, Tolerance};
use crate::units::Bytes;

/// Compare two runs: new and mended leaks, and changes in peak by test and by line
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gputrace diff main.gtpack branch.gtpack
  gputrace diff --fail --tolerance 10 --format markdown OLD NEW >> \"$GITHUB_STEP_SUMMARY\"")]
pub struct Arguments {
    /// The earlier run's folder or packed file
    old: PathBuf,
    /// The later run's folder or packed file
    new: PathBuf,
    /// Exit 1 on a new or grown leak or a grown peak, or else 3 if NEW is incomplete
    #[arg(long)]
    fail: bool,
    /// Ignore a difference of less than SIZE
    #[arg(long, value_name = "SIZE", default_value = "1MiB")]
    min_change: Bytes,
    /// Ignore a difference of at most this percentage of the old size
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = percent)]
    tolerance: f64,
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
    #[value(alias = "md")]
    Markdown,
    Json,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    number
        .filter(|it| it.is_finite() && *it >= 0.0)
        .ok_or("it takes a percentage, such as 5 or 2.5%")
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let (old, new) =
        (Runs::one(arguments.old.clone()).report()?, Runs::one(arguments.new.clone()).report()?);
    let tolerance = Tolerance { bytes: arguments.min_change, percent: arguments.tolerance };
    let diff = Diff::of(&old, &new, tolerance);
    let output = arguments.output.as_ref();
    let text = match arguments.format.or_else(|| by_ending(output?)).unwrap_or(Format::Text) {
        Format::Text => ci::diff::text(&diff),
        Format::Markdown => ci::diff::markdown(&diff),
        Format::Json => json(&diff)?,
    };
    emit(text, output)?;
    Ok(match () {
        () if arguments.fail && diff.regressions > 0 => 1,
        () if arguments.fail && !diff.is_complete => 3,
        () => 0,
    })
}
