//! The report as the page's script takes it: by run, with each stack stored once.

use serde::Serialize;
use serde_json::{Value, json};

use super::stacks::Stacks;
use super::tests::{Figures, PageTest};
use super::{findings, processes, tests};
use crate::render::plain;
use crate::report::Report;
use crate::report::timeline::{self, Failure, Holding, Interval, Steps};
use crate::units::Bytes;

#[derive(Serialize)]
pub struct Data<'a> {
    runs: Vec<Run<'a>>,
    findings: Vec<Value>,
    engines: Vec<Value>,
    figures: Figures,
    #[serde(flatten)]
    stacks: Stacks<'a>,
}

#[derive(Serialize)]
struct Run<'a> {
    label: String,
    seconds: f64,
    intervals: Vec<Interval>,
    tests: Vec<PageTest>,
    processes: Vec<Value>,
    cards: Vec<Card<'a>>,
    /// The stack of each of the timeline's origins.
    origins: Vec<usize>,
}

#[derive(Serialize)]
struct Card<'a> {
    device: &'a str,
    label: String,
    name: String,
    total_bytes: Bytes,
    series: Vec<Series>,
    used: Differences,
    failures: &'a [Failure],
    holdings: &'a [Holding],
    resolution_seconds: f64,
}

#[derive(Serialize)]
struct Series {
    process: usize,
    allocated: Differences,
    cached: Differences,
    tensors: Differences,
}

/// Steps as the nanoseconds and the bytes since the step before, in turn: short numbers that repeat.
type Differences = Vec<i64>;

impl<'a> Data<'a> {
    pub fn of(report: &'a Report) -> Self {
        let (mut stacks, mut figures) = (Stacks::default(), Figures::default());
        let runs = report.timeline.runs.iter().zip(&report.runs).enumerate();
        let runs = runs.map(|(index, (run, part))| {
            let tests = report.tests.iter().filter(|test| test.run == index);
            let processes = report.processes.iter().filter(|process| process.run == index);
            let processes = processes
                .zip(&run.lifetimes)
                .map(|(process, lifetime)| plainly(processes::of(process, lifetime, &mut stacks)));
            let intervals = run.intervals.iter();
            Run {
                label: format!("run {} on {}", index + 1, plain(&part.host)),
                seconds: run.seconds,
                intervals: intervals.map(|it| Interval { name: plain(&it.name), ..*it }).collect(),
                tests: tests::of(tests, &run.intervals, &mut figures),
                processes: processes.collect(),
                cards: run.cards.iter().filter_map(|on| card(report, on)).collect(),
                origins: run.origins.iter().map(|origin| stacks.stack(origin)).collect(),
            }
        });
        let runs = runs.collect();
        let findings = report.findings.iter().map(|it| plainly(findings::of(it, &mut stacks)));
        let engines = report.engines.iter().map(|engine| {
            let (title, parts) = (engine.engine.to_string(), engine.breakdown.rows());
            plainly(json!({ "engine": engine, "title": title, "parts": parts }))
        });
        Self { runs, findings: findings.collect(), engines: engines.collect(), figures, stacks }
    }
}

fn card<'a>(report: &Report, card: &'a timeline::Card) -> Option<Card<'a>> {
    let device = report.devices.iter().find(|it| it.uuid == card.device)?;
    let series = card.series.iter().map(|series| Series {
        process: series.process,
        allocated: differences(&series.allocated),
        cached: differences(&series.cached),
        tensors: differences(&series.tensors),
    });
    Some(Card {
        device: &card.device,
        label: format!("GPU {}", device.index),
        name: plain(&device.name),
        total_bytes: device.total_bytes,
        series: series.collect(),
        used: differences(&card.used),
        failures: &card.failures,
        holdings: &card.holdings,
        resolution_seconds: card.resolution_seconds,
    })
}

fn differences(steps: &Steps) -> Differences {
    let mut before = [0, 0];
    let steps = steps.iter().flat_map(|(seconds, bytes)| {
        let now = [(seconds * 1e9).round() as i64, bytes.0 as i64];
        let before = std::mem::replace(&mut before, now);
        [now[0].wrapping_sub(before[0]), now[1].wrapping_sub(before[1])]
    });
    steps.collect()
}

/// With no character that is invisible, or that turns the text around it.
fn plainly(value: Value) -> Value {
    match value {
        Value::String(text) => plain(&text).into(),
        Value::Array(items) => items.into_iter().map(plainly).collect(),
        Value::Object(mut fields) => {
            fields.values_mut().for_each(|field| *field = plainly(field.take()));
            fields.into()
        }
        other => other,
    }
}
