//! The command line. Data goes to standard output, and messages to standard error.

mod baseline;
mod budget;
mod check;
mod completions;
mod diff;
mod doctor;
mod examples;
mod explain;
mod internal;
mod lib;
mod mark;
mod pack;
mod plan;
mod ps;
mod reap;
mod report;
mod run;
mod runs;
mod schedule;
mod schema;
mod signals;
mod top;
mod wait;
mod whole_file;
mod why;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};

use crate::pack::is_packed;
use runs::{Runs, report_of};

const UNUSABLE: u8 = 2;

/// Names the test and the line that left GPU memory behind.
#[derive(Parser)]
#[command(name = "gputrace", version)]
#[command(after_help = examples::OVERVIEW, mut_subcommands = examples::attach)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Arguments),
    Report(report::Arguments),
    Check(check::Arguments),
    Explain(explain::Arguments),
    Ps(ps::Arguments),
    Top(top::Arguments),
    Why(why::Arguments),
    Wait(wait::Arguments),
    Reap(reap::Arguments),
    Budget(budget::Arguments),
    Plan(plan::Arguments),
    Pack(pack::Arguments),
    Diff(diff::Arguments),
    Schema(schema::Arguments),
    Doctor(doctor::Arguments),
    Completions(completions::Arguments),
    Baseline(baseline::Arguments),
    Mark(mark::Arguments),
    Lib(lib::Arguments),
    #[command(hide = true, subcommand)]
    Internal(internal::Command),
}

pub fn main() -> ExitCode {
    signals::survive_size_limit();
    let outcome = match Arguments::parse().command {
        Command::Run(arguments) => run::main(arguments),
        Command::Report(arguments) => report::main(arguments),
        Command::Check(arguments) => check::main(arguments),
        Command::Explain(arguments) => explain::main(arguments),
        Command::Ps(arguments) => ps::main(arguments),
        Command::Top(arguments) => top::main(arguments),
        Command::Why(arguments) => why::main(arguments),
        Command::Wait(arguments) => wait::main(arguments),
        Command::Reap(arguments) => reap::main(arguments),
        Command::Budget(arguments) => budget::main(arguments),
        Command::Plan(arguments) => plan::main(arguments),
        Command::Pack(arguments) => pack::main(arguments),
        Command::Diff(arguments) => diff::main(arguments),
        Command::Schema(arguments) => schema::main(arguments),
        Command::Doctor(arguments) => doctor::main(arguments),
        Command::Completions(arguments) => completions::main(arguments),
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

fn emit(text: impl AsRef<[u8]>, file: Option<&PathBuf>) -> Result<()> {
    match file.filter(|path| path.as_os_str() != "-") {
        Some(path) => {
            let remedy = "name another file; only `gputrace pack` writes one";
            ensure!(!is_packed(path), "{} is for a packed run; {remedy}", path.display());
            std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
        }
        None => match std::io::stdout().write_all(text.as_ref()) {
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write to standard output"),
        },
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum TextOrJson {
    #[default]
    Text,
    Json,
}

impl TextOrJson {
    fn print<T: serde::Serialize>(self, data: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        let text = match self {
            Self::Text => text(data),
            Self::Json => serde_json::to_string_pretty(data)? + "\n",
        };
        emit(&text, None)
    }
}
