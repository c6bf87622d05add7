use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::emit;
use super::report::{by_ending, json};
use super::whole_file::write_whole;
use crate::live::{SITES, Watcher};
use crate::pack::is_packed;
use crate::render;
use crate::run::{ensure_run, has_logs, latest};
use crate::units::parse_seconds;

const SHORTEST: Duration = Duration::from_millis(50);
/// Sites of one line are summed into one series, so more are looked up than are shown.
const SITES_TO_SUM: usize = 500;
/// node_exporter runs as another user.
const BY_UMASK: u32 = 0o666;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    /// Metrics, for node_exporter's textfile collector
    #[value(alias = "prom")]
    Prometheus,
}

/// Show who holds GPU memory now, as a tree, with the test that started each process
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: LiveRun,
    /// [default: by the ending of FILE, or else text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// The file to write, which is replaced in one step
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep running, and write the file again at this interval
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds, requires = "output")]
    interval: Option<Duration>,
}

#[derive(clap::Args)]
pub struct LiveRun {
    /// A run's folder on this machine [default: GPUTRACE_DIR, or the latest under gputrace-runs/]
    #[arg(value_name = "RUN")]
    run: Option<PathBuf>,
}

impl LiveRun {
    pub fn watch(self) -> Result<Watcher> {
        let directory = self.run.map_or_else(latest, Ok)?;
        ensure_run(&directory)?;
        Watcher::new(Some(&directory))
    }

    /// Where no run was named and there is none, the cards alone.
    pub fn watch_if_any(self) -> Result<Watcher> {
        match self.run.is_some() || latest().is_ok_and(|directory| has_logs(&directory)) {
            true => self.watch(),
            false => Watcher::new(None),
        }
    }
}

pub fn main(Arguments { run, format, output, interval }: Arguments) -> Result<u8> {
    let format = format.or_else(|| by_ending(output.as_ref()?)).unwrap_or_default();
    let mut watcher = run.watch_if_any()?;
    loop {
        let text = match format {
            Format::Text => render::live::tree(&watcher.view(0)),
            Format::Json => json(&watcher.view(SITES))?,
            Format::Prometheus => render::prometheus::render(&watcher.view(SITES_TO_SUM)),
        };
        match output.as_ref().filter(|path| path.as_os_str() != "-") {
            Some(path) => replace(path, &text)?,
            None => emit(text, None)?,
        }
        let Some(interval) = interval else { return Ok(0) };
        std::thread::sleep(interval.max(SHORTEST));
        watcher.look()?;
    }
}

fn replace(path: &Path, text: &str) -> Result<()> {
    ensure!(!is_packed(path), "{} is for a packed run; name another file", path.display());
    write_whole(path, BY_UMASK, |mut file| Ok(file.write_all(text.as_bytes())?))
        .with_context(|| format!("cannot write {}", path.display()))
}
