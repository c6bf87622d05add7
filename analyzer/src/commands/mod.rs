//! The command line. Data goes to standard output, and messages to standard error.

mod baseline;
mod check;
mod internal;
mod lib;
mod mark;
mod report;
mod run;
mod signals;
mod wait_free;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

use crate::collector::nvml;
use crate::report::{Builder, Report};
use crate::run::{Run, latest};

const UNUSABLE: u8 = 2;

/// Names the test and the line that left GPU memory behind.
#[derive(Parser)]
#[command(name = "gputrace", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Arguments),
    Report(report::Arguments),
    Check(check::Arguments),
    Baseline(baseline::Arguments),
    Mark(mark::Arguments),
    Lib(lib::Arguments),
    #[command(hide = true, subcommand)]
    Internal(internal::Command),
}

pub fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Run(arguments) => run::main(arguments),
        Command::Report(arguments) => report::main(arguments),
        Command::Check(arguments) => check::main(arguments),
        Command::Baseline(arguments) => baseline::main(arguments),
        Command::Mark(arguments) => mark::main(arguments),
        Command::Lib(arguments) => lib::main(arguments),
        Command::Internal(command) => internal::main(command),
    };
    ExitCode::from(outcome.unwrap_or_else(|cause| {
        tell(&format!("gputrace: {cause:#}\n"));
        UNUSABLE
    }))
}

/// A closed standard error is no reason to fail.
fn tell(message: &str) {
    let _ = std::io::stderr().write_all(message.as_bytes());
}

fn emit(text: &str, file: Option<&PathBuf>) -> Result<()> {
    match file.filter(|path| path.as_os_str() != "-") {
        Some(path) => {
            std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
        }
        None => match std::io::stdout().write_all(text.as_bytes()) {
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write to standard output"),
        },
    }
}

/// `under` limits the tests and their findings to the runners that descend from that pid.
fn report_of(directory: &std::path::Path, under: Option<u32>) -> Result<Report> {
    let Run { ledger, policies } = Run::read(directory)?;
    let is_numbered = ledger.devices.values().all(|device| device.index.is_some());
    let cards = if is_numbered { Vec::new() } else { nvml::cards_here() };
    Ok(Builder::new(&ledger, &policies, &cards).report(under))
}

#[derive(clap::Args)]
struct Runs {
    /// Folders of runs [default: GPUTRACE_DIR, or the latest under gputrace-runs/]
    #[arg(value_name = "RUN")]
    runs: Vec<PathBuf>,
}

impl Runs {
    /// A run that is given twice counts once.
    fn report(mut self) -> Result<Report> {
        if self.runs.is_empty() {
            self.runs.push(latest()?);
        }
        let mut seen = std::collections::HashSet::new();
        self.runs.retain(|run| seen.insert(run.canonicalize().unwrap_or_else(|_| run.clone())));
        let reports: Vec<_> =
            self.runs.iter().map(|run| report_of(run, None)).collect::<Result<_>>()?;
        reports.into_iter().reduce(Report::merge).context("no run was given")
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum TextOrJson {
    #[default]
    Text,
    Json,
}
