//! What the Python package of the same version asks of this binary. None of it is for users.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};

use super::{emit, report, report_of, run, schedule, wait};
use crate::collector::client::{Client, socket_name};
use crate::live::{Watcher, reap};
use crate::report::{Report, Verdict};
use crate::run::{PLUGIN_SUMMARY, has_logs, settings_of, store};
use crate::settings::{Settings, store_settings};
use crate::units::{Bytes, parse_seconds};
use crate::{collector, libraries, render};

#[derive(clap::Subcommand)]
pub enum Command {
    /// The variables that would trace a program.
    Environment(Sources),
    /// Stores the owner's settings, and makes sure that the run has a collector.
    Join {
        directory: PathBuf,
        owner: u32,
        #[command(flatten)]
        sources: Sources,
    },
    /// The collector itself, which listens on its standard input.
    Collect {
        directory: PathBuf,
    },
    /// Writes the page, and sums up the owner's tests.
    Conclude {
        directory: PathBuf,
        owner: u32,
        #[arg(long)]
        lost_collector: bool,
    },
    /// Says why records of the owner or its descendants are missing, if any are.
    Losses {
        directory: PathBuf,
        owner: u32,
    },
    Size {
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    WaitFree {
        size: Bytes,
        #[arg(value_parser = parse_seconds)]
        timeout: Duration,
        /// The run that can say who started each holder.
        #[arg(long)]
        run: Option<PathBuf>,
    },
    /// Ends the processes that the collector named, which come as JSON on standard input.
    Reap,
    /// Records which of a run's processes have ended, and which outlive it.
    Visit {
        directory: PathBuf,
    },
    /// Schedules the tests of pytest-xdist, until its standard input ends.
    Schedule(schedule::Arguments),
    Shard(schedule::ShardArguments),
}

#[derive(clap::Args)]
pub struct Sources {
    #[arg(long, default_value = ".")]
    root: PathBuf,
    /// KEY=VALUE
    #[arg(long)]
    set: Vec<String>,
}

impl Sources {
    fn load(&self) -> Result<Settings> {
        let flags = self.set.iter().filter_map(|flag| flag.split_once('='));
        let flags: Vec<_> = flags.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        Settings::load(&std::path::absolute(&self.root)?, &Default::default(), &flags)
    }
}

pub fn main(command: Command) -> Result<u8> {
    let answer = match command {
        Command::Environment(sources) => {
            let follow = if sources.load()?.follow_exec { "1" } else { "0" };
            json!({"LD_PRELOAD": run::preloads(&[libraries::shim()?]).to_string_lossy(), "GPUTRACE_FOLLOW_EXEC": follow})
        }
        Command::Join { directory, owner, sources } => join(&directory, owner, &sources.load()?),
        Command::Collect { directory } => {
            let listener = std::io::stdin().as_fd().try_clone_to_owned()?;
            return collector::serve(&directory, listener.into()).map(|()| 0);
        }
        Command::Conclude { directory, owner, lost_collector } => {
            let (report, losses) = read_own(&directory, owner, lost_collector);
            let (summary, fails) = match report {
                Ok(report) => (conclude(&directory, &report), report.verdict == Verdict::Findings),
                Err(cause) => (format!("gputrace: no report: {cause:#}\n"), false),
            };
            json!({"summary": summary, "fails": fails, "losses": losses})
        }
        Command::Losses { directory, owner } => {
            json!({"losses": read_own(&directory, owner, false).1})
        }
        Command::Size { text } => {
            json!({"bytes": text.parse::<Bytes>().map_err(|cause| anyhow!(cause))?})
        }
        Command::WaitFree { size, timeout, run } => {
            let watcher = Watcher::new(run.as_deref().filter(|run| has_logs(run)))?;
            json!(wait::wait(watcher, Some(size), timeout, |_| {})?)
        }
        Command::Reap => {
            let reaping = reap::end(serde_json::from_reader(std::io::stdin())?, reap::GRACE);
            json!({"text": render::live::reaping(&reaping), "has_failed": reaping.has_failed()})
        }
        Command::Schedule(arguments) => return schedule::main(arguments),
        Command::Shard(arguments) => schedule::shard(arguments)?,
        Command::Visit { directory } => {
            let is_used = has_logs(&directory);
            if is_used {
                let (own, stored) =
                    (std::process::id(), Watcher::new(Some(&directory))?.analysis.policies);
                Client::join(&directory, own, &[])?.leave(own, None, stored.default.wait)?;
            }
            json!({"is_used": is_used})
        }
    };
    emit(answer.to_string(), None).map(|()| 0)
}

/// The report on the owner's tests, and the causes of the records that it lacks.
fn read_own(directory: &Path, owner: u32, lost_collector: bool) -> (Result<Report>, Vec<String>) {
    let _ = collector::record_losses(directory, &settings_of(owner), !lost_collector);
    let report = report_of(directory, Some(owner));
    let mut losses = match &report {
        Ok(report) => report.losses.clone(),
        Err(cause) => vec![format!("The run has no report: {cause:#}.")],
    };
    // This process has inherited the limit of the owner, whose log could not be mapped.
    if let Some(limit) = getrlimit(Resource::As).current.filter(|_| !losses.is_empty()) {
        losses.push(format!(
            "`ulimit -v` allows a process {}, and each log takes 1 GiB of that by default. \
             Fix: raise the limit, or lower GPUTRACE_RUN_MIB.",
            Bytes(limit)
        ));
    }
    (report, losses)
}

/// Writes the page, and gives the summary.
fn conclude(directory: &Path, report: &Report) -> String {
    let summary = render::text::summary(report);
    // Without it, `gputrace run` only repeats the summary.
    let _ = store(directory, PLUGIN_SUMMARY, summary.as_bytes());
    let page = report::write_page(directory, report);
    let is_idle = report.verdict == Verdict::Clean
        && report.processes.iter().all(|process| process.devices.is_empty());
    (if is_idle { "gputrace: no GPU memory was used\n".to_owned() } else { summary }) + &page
}

/// Bad settings are the user's to mend. Any other trouble is ours, and the tests go on.
fn join(directory: &Path, owner: u32, settings: &Settings) -> Value {
    crate::run::prune(directory, settings.keep);
    let name = settings_of(owner);
    let stored = store_settings(directory, &name, settings);
    let is_recording = stored.is_ok();
    let joined = stored
        .and_then(|()| Client::join(directory, owner, &[]))
        .and_then(|_| Ok(socket_name(directory)?));
    let (socket, trouble) =
        (joined.as_ref().ok(), joined.as_ref().err().map(|cause| format!("{cause:#}")));
    let Settings { fail, warn, table, reap, wait, .. } = settings;
    json!({
        "settings": name, "is_recording": is_recording, "socket": socket, "trouble": trouble,
        "fail": fail, "warn": warn, "table": table, "reap": reap, "wait": wait.as_secs_f64(),
    })
}
