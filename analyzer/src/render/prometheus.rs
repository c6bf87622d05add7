//! The live view in Prometheus's text format, for node_exporter's textfile collector.
//!
//! No label has a pid, so a series outlasts its worker. A metric has at most `MAX_SERIES` series beside
//! one for each GPU, into which the rest are summed.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use super::{place, plain};
use crate::live::{CardRow, Role, Share, View};
use crate::report::Frame;
use crate::units::Bytes;

const MAX_SERIES: usize = 20;
const MAX_LABEL: usize = 200;
const REST: &str = "[other]";

type Labels = Vec<(&'static str, String)>;
type Series = Vec<(Labels, f64)>;

pub fn render(view: &View) -> String {
    let gpu = |uuid: &str| {
        let card = view.devices.iter().find(|card| card.uuid == uuid);
        ("gpu", card.map_or(uuid.to_owned(), |card| card.index.to_string()))
    };
    let of_cards = |figure: fn(&CardRow) -> Option<Bytes>| -> Series {
        let labels = |card: &CardRow| vec![gpu(&card.uuid), ("uuid", card.uuid.clone())];
        view.devices
            .iter()
            .filter_map(|card| Some((labels(card), figure(card)?.0 as f64)))
            .collect()
    };
    let of_processes = |figure: fn(&Share) -> Option<Bytes>| {
        let shares =
            view.processes.iter().flat_map(|row| row.devices.iter().map(move |it| (row, it)));
        bounded(shares.filter_map(|(row, (uuid, share))| {
            let labels =
                vec![gpu(uuid), ("process", label(&row.name)), ("role", role(row.role).into())];
            Some((labels, figure(share)?.0 as f64))
        }))
    };
    let site =
        |frame: &Option<Frame>| ("site", label(&frame.as_ref().map_or("no stack".into(), place)));
    let sites =
        view.sites.iter().map(|it| (vec![gpu(&it.device), site(&it.site)], it.bytes.0 as f64));
    let other_sites = view
        .other_sites
        .iter()
        .map(|(uuid, bytes)| (vec![gpu(uuid), ("site", REST.to_owned())], bytes.0 as f64));
    let growth = view.growth.iter().map(|it| {
        let on = it.device.as_deref().map_or(("gpu", "host".to_owned()), gpu);
        (vec![on, site(&it.site), ("fails", it.fails.to_string())], it)
    });
    let mut until_full = BTreeMap::<_, f64>::new();
    for (labels, seconds) in
        growth.clone().filter_map(|(labels, it)| Some((labels, it.seconds_until_full?)))
    {
        let least = until_full.entry(vec![labels[0].clone(), labels[2].clone()]).or_insert(seconds);
        *least = least.min(seconds);
    }
    let one = |value: usize| vec![(Vec::new(), value as f64)];
    let metrics: [(&str, &str, Series); 14] = [
        ("gpu_capacity_bytes", "The GPU's memory.", of_cards(|it| Some(it.total_bytes))),
        ("gpu_used_bytes", "What NVML says is in use on the GPU.", of_cards(|it| it.used_bytes)),
        ("gpu_free_bytes", "What NVML says is free on the GPU.", of_cards(|it| it.free_bytes)),
        (
            "gpu_traced_bytes",
            "What the run has allocated on the GPU.",
            of_cards(|it| Some(it.traced_bytes)),
        ),
        (
            "process_traced_bytes",
            "What the processes of that name have allocated.",
            of_processes(|it| it.traced_bytes),
        ),
        (
            "process_card_bytes",
            "What NVML lists for the processes of that name.",
            of_processes(|it| it.card_bytes),
        ),
        (
            "site_held_bytes",
            "What is held that was allocated at that line.",
            summed(bounded(sites).into_iter().chain(other_sites)),
        ),
        (
            "growth_bytes",
            "What a growing place holds.",
            bounded(growth.clone().map(|(labels, it)| (labels, it.bytes.0 as f64))),
        ),
        (
            "growth_bytes_per_second",
            "How fast a place grows.",
            bounded(growth.map(|(labels, it)| (labels, it.bytes_per_second))),
        ),
        (
            "growth_until_full_seconds",
            "How soon the GPU is full, if the growth goes on.",
            until_full.into_iter().collect(),
        ),
        (
            "growing_places",
            "How many places grow so that the run would fail.",
            one(view.growth.iter().filter(|it| it.fails).count()),
        ),
        (
            "leftover_processes",
            "How many processes `gputrace reap` would end.",
            one(view.processes.iter().filter(|it| it.role == Role::Leftover).count()),
        ),
        (
            "trace_gaps",
            "How many gaps the trace has. With any, the other figures may be too low.",
            one(view.gaps),
        ),
        ("simulated", "Whether the GPUs are the simulator's.", one(view.simulated.into())),
    ];
    let run = view.run.as_deref().and_then(|run| Path::new(run).file_name()).unwrap_or_default();
    let (run, mut text) = (escaped(&label(&run.to_string_lossy())), String::new());
    for (name, help, series) in metrics.iter().filter(|(.., series)| !series.is_empty()) {
        let _ = write!(text, "# HELP gputrace_{name} {help}\n# TYPE gputrace_{name} gauge\n");
        for (labels, value) in series {
            let labels =
                labels.iter().map(|(name, value)| format!(",{name}=\"{}\"", escaped(value)));
            let _ = writeln!(
                text,
                "gputrace_{name}{{run=\"{run}\"{}}} {value}",
                labels.collect::<String>()
            );
        }
    }
    text
}

/// Sums the series that have the same labels, and then all but the largest by their GPU, which is the
/// first label.
fn bounded(series: impl Iterator<Item = (Labels, f64)>) -> Series {
    let mut all: Series = summed(series);
    all.sort_by(|(_, one), (_, other)| other.total_cmp(one));
    for (labels, _) in all.iter_mut().skip(MAX_SERIES) {
        labels[1..].iter_mut().for_each(|(_, value)| REST.clone_into(value));
    }
    summed(all.into_iter())
}

fn summed(series: impl Iterator<Item = (Labels, f64)>) -> Series {
    let mut sums = BTreeMap::new();
    series.for_each(|(labels, value)| *sums.entry(labels).or_default() += value);
    sums.into_iter().collect()
}

fn role(role: Role) -> &'static str {
    match role {
        Role::Parent => "parent",
        Role::Working => "working",
        Role::Leftover => "leftover",
        Role::Untraced => "untraced",
        Role::Foreign => "foreign",
        Role::Unmatched => "unmatched",
    }
}

/// A long text keeps its end, where a path has its file and its line.
fn label(text: &str) -> String {
    let text = plain(text);
    text.chars().skip(text.chars().count().saturating_sub(MAX_LABEL)).collect()
}

fn escaped(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}
