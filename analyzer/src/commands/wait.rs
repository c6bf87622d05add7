use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use gputrace_format::procfs;
use indicatif::ProgressBar;
use serde::Serialize;

use super::ps::LiveRun;
use super::{TextOrJson, tell};
use crate::live::{ProcessRow, View, Watcher, visible};
use crate::render::live::holder;
use crate::units::{Bytes, count, parse_seconds};

const PERIOD: Duration = Duration::from_millis(50);
/// Between two lines of progress in a log.
const LINE_PERIOD: Duration = Duration::from_secs(10);

/// Wait until a run's memory has returned, or until that much is free. Exits 1 on time-out
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: LiveRun,
    /// Wait for SIZE to be free on each GPU that CUDA_VISIBLE_DEVICES selects
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    free: Option<Bytes>,
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds, default_value = "60")]
    timeout: Duration,
    #[arg(long, value_enum, default_value_t)]
    format: TextOrJson,
}

#[derive(Serialize)]
pub struct Waited {
    pub timed_out: bool,
    pub seconds: f64,
    /// What was waited for, or what is still in the way and who holds it.
    pub message: String,
    pub holders: Vec<ProcessRow>,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let Arguments { run, free, timeout, format } = arguments;
    let watcher = if free.is_some() { run.watch_if_any() } else { run.watch() }?;
    let (spinner, mut due) = (ProgressBar::new_spinner(), Instant::now());
    let waited = wait(watcher, free, timeout, |state| {
        spinner.set_message(format!("waiting: {state}"));
        if spinner.is_hidden() && Instant::now() >= due {
            due += LINE_PERIOD;
            tell(&format!("gputrace: waiting: {state}\n"));
        }
    });
    spinner.finish_and_clear();
    let waited = waited?;
    format.print(&waited, |waited| waited.message.clone() + "\n")?;
    Ok(waited.timed_out.into())
}

pub fn wait(
    mut watcher: Watcher,
    free: Option<Bytes>,
    timeout: Duration,
    mut progress: impl FnMut(&str),
) -> Result<Waited> {
    if let Some(size) = free {
        size.ensure_meant()?;
        watcher
            .cards
            .as_ref()
            .map_err(|cause| anyhow!("the GPUs' free memory cannot be read: {cause}"))?;
        visible::selected(&watcher.samples).map_err(|cause| anyhow!(cause))?;
    }
    let began = Instant::now();
    loop {
        let mut view = watcher.view(0);
        let obstacle = match free {
            Some(size) => shortfall(&mut view, size)?,
            None => still_held(&mut view),
        };
        let seconds = began.elapsed().as_secs_f64();
        let Some(state) = obstacle else {
            let what = free
                .map_or("The run's memory is back".to_owned(), |size| format!("{size} is free"));
            let message = format!("{what}, after {seconds:.1} s.");
            return Ok(Waited { timed_out: false, seconds, message, holders: Vec::new() });
        };
        if began.elapsed() >= timeout {
            view.processes.sort_by_key(|row| std::cmp::Reverse(row.bytes()));
            let holders = view.processes.iter().map(|row| format!("\n  {}", holder(&view, row)));
            let message =
                format!("After {} s, {state}{}", timeout.as_secs_f64(), String::from_iter(holders));
            return Ok(Waited { timed_out: true, seconds, message, holders: view.processes });
        }
        progress(&state);
        std::thread::sleep(PERIOD);
        watcher.look()?;
    }
}

/// This and the next leave in the view only the processes that are in the way.
fn shortfall(view: &mut View, size: Bytes) -> Result<Option<String>> {
    let mut cards: Vec<_> = view.devices.iter().filter(|card| card.is_visible).collect();
    ensure!(!cards.is_empty(), "CUDA_VISIBLE_DEVICES selects no GPU that NVML can read");
    for card in &cards {
        ensure!(
            card.free_bytes.is_some(),
            "NVML gives no memory figures for GPU {}, as on a GPU that shares the host's memory; `gputrace wait` without --free waits for a run's processes",
            card.index
        );
        ensure!(
            size <= card.total_bytes,
            "GPU {} has only {} in all",
            card.index,
            card.total_bytes
        );
    }
    cards.retain(|card| card.free_bytes < Some(size));
    view.processes.retain(|row| cards.iter().any(|card| row.devices.contains_key(&card.uuid)));
    let each = cards
        .iter()
        .map(|card| format!("GPU {} has {} free", card.index, card.free_bytes.unwrap_or_default()));
    Ok((!cards.is_empty())
        .then(|| format!("{}, and {size} is wanted", each.collect::<Vec<_>>().join(", "))))
}

/// A process of the run that calls us cannot end before we do.
fn still_held(view: &mut View) -> Option<String> {
    let callers: Vec<_> = procfs::callers().collect();
    view.processes.retain(|row| row.is_ours() && !callers.contains(&row.pid));
    let bytes: Bytes = view.processes.iter().map(ProcessRow::bytes).sum();
    let holders = count(view.processes.len(), "process");
    (!view.processes.is_empty()).then(|| format!("this run still has {bytes} in {holders}"))
}
