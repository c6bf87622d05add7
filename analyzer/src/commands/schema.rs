use std::path::PathBuf;

use anyhow::Result;
use schemars::generate::SchemaSettings;

use super::emit;
use super::report::json;
use crate::report::Report;
use crate::report::diff::Diff;

/// Print the JSON Schema of the report
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gputrace schema -o report.schema.json")]
pub struct Arguments {
    /// The command whose `--format json` it describes
    #[arg(value_enum, default_value = "report")]
    of: Subject,
    /// Write to FILE, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Subject {
    Report,
    Diff,
}

pub fn main(Arguments { of, output }: Arguments) -> Result<u8> {
    let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    let schema = match of {
        Subject::Report => generator.into_root_schema_for::<Report>(),
        Subject::Diff => generator.into_root_schema_for::<Diff>(),
    };
    emit(json(&schema)?, output.as_ref()).map(|()| 0)
}
