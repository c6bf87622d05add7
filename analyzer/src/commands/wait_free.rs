//! Waits until the visible cards have room, for the Python API.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use gputrace_format::{Card, CardSample, Relation, procfs};
use serde_json::{Value, json};

use crate::collector::nvml;
use crate::ledger::uuid_text;
use crate::report::Builder;
use crate::run::Run;
use crate::units::{Bytes, parse_seconds};

#[derive(clap::Args)]
pub struct Arguments {
    size: Bytes,
    #[arg(value_parser = parse_seconds)]
    timeout: Duration,
    /// The run that can say who started each holder.
    #[arg(long)]
    run: Option<std::path::PathBuf>,
}

pub fn wait(arguments: &Arguments) -> Result<Value> {
    let nvml =
        nvml::open().map_err(|cause| anyhow!("the cards' free memory cannot be read: {cause}"))?;
    let mut cards = nvml::list(&nvml);
    cards.retain(|(card, _)| is_visible(card));
    ensure!(!cards.is_empty(), "CUDA_VISIBLE_DEVICES selects no card");
    let began = Instant::now();
    loop {
        let mut short = Vec::new();
        for (card, device) in &cards {
            let sample = nvml::sample(card, device, |_| Relation::Unmatched);
            let sample = sample.ok_or_else(|| {
                anyhow!("NVML would not give the free memory of GPU {}", card.index)
            })?;
            ensure!(
                arguments.size.0 <= sample.total,
                "GPU {} has only {} in all",
                card.index,
                Bytes(sample.total)
            );
            short.extend((sample.free < arguments.size.0).then_some((card, sample)));
        }
        if short.is_empty() {
            return Ok(json!({}));
        }
        if began.elapsed() >= arguments.timeout {
            let run = arguments.run.as_ref().and_then(|run| Run::read(run).ok());
            let lines = short
                .iter()
                .flat_map(|(card, sample)| describe(card, sample, arguments, run.as_ref()));
            return Ok(json!({"timeout": lines.collect::<Vec<_>>().join("\n")}));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn is_visible(card: &Card) -> bool {
    let Ok(list) = std::env::var("CUDA_VISIBLE_DEVICES") else { return true };
    let is_uuid = |entry: &str| entry.starts_with("GPU-") || entry.starts_with("MIG-");
    let mut entries = list
        .split(',')
        .map(str::trim)
        .take_while(|entry| is_uuid(entry) || entry.parse::<u32>().is_ok());
    entries.any(|entry| {
        entry.parse() == Ok(card.index) || uuid_text(card.uuid, card.is_slice).starts_with(entry)
    })
}

fn describe(
    card: &Card,
    sample: &CardSample,
    arguments: &Arguments,
    run: Option<&Run>,
) -> Vec<String> {
    let (free, seconds) = (Bytes(sample.free), arguments.timeout.as_secs_f64());
    let mut holders = sample.holders.clone().unwrap_or_default();
    holders.sort_by_key(|holder| Reverse(holder.bytes));
    let holders = holders.into_iter().map(|holder| {
        let traced = run.and_then(|run| {
            Some((
                run,
                run.ledger.living().find(|(_, process)| process.start.key.pid == holder.pid)?.1,
            ))
        });
        let name = traced.map(|(_, process)| process.name.clone());
        let name = name.or_else(|| {
            Some(String::from_utf8_lossy(&procfs::stat(holder.pid).ok()?.name).into_owned())
        });
        let starter = traced.and_then(|(run, process)| {
            Some(
                Builder::new(&run.ledger, &run.policies, &[])
                    .owner_name(process.started_by.as_ref()?.span),
            )
        });
        let bytes =
            holder.bytes.map_or("an unknown amount".to_owned(), |bytes| Bytes(bytes).to_string());
        let starter = starter.map(|starter| format!(", started by {starter}")).unwrap_or_default();
        crate::render::plain(&format!(
            "  pid {} ({}) holds {bytes}{starter}",
            holder.pid,
            name.as_deref().unwrap_or("unmatched")
        ))
    });
    [format!(
        "GPU {} has {free} free after {seconds} s, and {} is wanted",
        card.index, arguments.size
    )]
    .into_iter()
    .chain(holders)
    .collect()
}
