//! The report as the page's script takes it: by run, with each stack stored once.

use serde::Serialize;
use serde_json::{Value, json};

use super::stacks::Stacks;
use super::tests::{Figures, PageTest};
use super::{findings, processes, tests, verdict};
use crate::render::plan;
use crate::report::Report;
use crate::report::timeline::{self, Failure, Holding, Interval, Steps};
use crate::text::plain;
use crate::units::Bytes;

#[derive(Serialize)]
pub struct Data<'a> {
    runs: Vec<Run<'a>>,
    places: Vec<Value>,
    findings: Vec<Value>,
    engines: Vec<Value>,
    schedules: Vec<Value>,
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
    label: &'a str,
    name: String,
    total_bytes: Bytes,
    series: Vec<Series>,
    used: Differences,
    untraced: [Differences; 3],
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
    reserved: Differences,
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
                tests: tests::of(tests, run, &mut figures),
                processes: processes.collect(),
                cards: run.cards.iter().map(card).collect(),
                origins: run.origins.iter().map(|origin| stacks.stack(origin)).collect(),
            }
        });
        let runs = runs.collect();
        let places = verdict::places(report).map(|place| {
            plainly(json!({
                "kind": place.kind,
                "tone": verdict::tone(place),
                "message": place.message,
                "findings": place.findings,
                "victim_findings": place.victim_findings,
                "has_victims": !place.victims.is_empty(),
            }))
        });
        let findings = report.findings.iter().map(|it| plainly(findings::of(it, &mut stacks)));
        let engines = report.engines.iter().map(|engine| {
            let (title, parts) = (engine.engine.to_string(), engine.breakdown.rows());
            plainly(json!({
                "engine": engine,
                "title": title,
                "parts": parts,
                "is_crowded_out": engine.is_crowded_out,
            }))
        });
        let schedules = report.schedules.iter().map(|schedule| {
            plainly(
                json!({ "schedule": schedule, "lines": plan::schedule(schedule, plan::LISTED) }),
            )
        });
        Self {
            runs,
            places: places.collect(),
            findings: findings.collect(),
            engines: engines.collect(),
            schedules: schedules.collect(),
            figures,
            stacks,
        }
    }
}

fn card(card: &timeline::Card) -> Card<'_> {
    let series = card.series.iter().map(|series| Series {
        process: series.process,
        allocated: differences(&series.allocated),
        cached: differences(&series.cached),
        tensors: differences(&series.tensors),
        reserved: differences(&series.reserved),
    });
    Card {
        device: &card.device,
        label: &card.label,
        name: plain(&card.name),
        total_bytes: card.total_bytes,
        series: series.collect(),
        used: differences(&card.used),
        untraced: card.untraced.each_ref().map(differences),
        failures: &card.failures,
        holdings: &card.holdings,
        resolution_seconds: card.resolution_seconds,
    }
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
