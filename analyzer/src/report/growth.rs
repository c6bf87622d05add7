//! A place that grows, in figures and in words.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use super::wording::Words;
use super::{Builder, Finding, Frame, Origin, kept_by, place};
use crate::rules::Reason;
use crate::rules::growth::{self, Doubt};
use crate::run::How;
use crate::units::{Bytes, count, long_time};

/// As many holders, and as many further lines, as a finding spells out.
const NAMED: usize = 2;
const MAX_PLACES: usize = 20;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Growth {
    pub steps: u64,
    pub bytes_per_step: Bytes,
    /// In the later half of the rise.
    pub bytes_per_second: f64,
    /// From the end of the rise. It is 0 if the process ran out of memory, and null for pinned host
    /// memory and for memory that was released.
    pub seconds_until_full: Option<f64>,
    /// The live bytes at 64 evenly spaced times of the rise.
    pub curve: Vec<CurvePoint>,
    /// The lines that allocated it, the largest first; at most 20.
    pub places: Vec<GrowingPlace>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CurvePoint {
    /// Since the run's first record.
    pub seconds: f64,
    pub bytes: Bytes,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct GrowingPlace {
    pub bytes: Bytes,
    pub allocations: u64,
    pub site: Option<Frame>,
    /// `site`, or its caller if `site` is in a helper that several lines call.
    pub distinct_site: Option<Frame>,
}

impl Builder<'_> {
    pub(super) fn add_growth(&self, finding: &mut Finding, growth: &growth::Growth) {
        finding.allocations = growth.parts.iter().map(|part| part.allocations).sum();
        finding.are_tensors = growth.are_tensors;
        finding.held_by = growth.holds.iter().take(NAMED).map(kept_by::line).collect();
        let entry = growth.allowance.as_ref().filter(|_| growth.reason() == Reason::AllowedGrowth);
        finding.allowed_because = entry.map(|entry| entry.reason.clone());
        let point = |&(time, bytes)| CurvePoint { seconds: self.seconds(time), bytes };
        finding.growth = Some(Growth {
            steps: growth.steps,
            bytes_per_step: growth.bytes_per_step,
            bytes_per_second: growth.bytes_per_second,
            seconds_until_full: growth.until_full.map(|time| time.as_secs_f64()),
            curve: growth.curve.iter().map(point).collect(),
            places: self.growing_places(growth).into_iter().take(MAX_PLACES).collect(),
        });
    }

    /// The line of the finding's own stack comes first.
    fn growing_places(&self, growth: &growth::Growth) -> Vec<GrowingPlace> {
        let mut places: Vec<GrowingPlace> = Vec::new();
        for part in &growth.parts {
            let (bytes, allocations) = (part.bytes, part.allocations);
            let Origin { site, distinct_site, .. } = self.origin(part.stack);
            match places.iter_mut().find(|known| known.distinct_site == distinct_site) {
                Some(known) => {
                    known.bytes += bytes;
                    known.allocations += allocations;
                }
                None => places.push(GrowingPlace { bytes, allocations, site, distinct_site }),
            }
        }
        places[1..].sort_by_key(|place| std::cmp::Reverse(place.bytes));
        places
    }
}

pub fn words(builder: &Builder, growth: &growth::Growth) -> Words {
    let process = &builder.ledger.processes[growth.process];
    let (bytes, steps) = (growth.bytes(), count(growth.steps, "step"));
    let amount = match growth.device {
        Some(device) => format!("{bytes} in {steps} on {}", builder.label(device)),
        None => format!("{bytes} of pinned host memory in {steps}"),
    };
    let outlook = match (growth.doubt, &growth.allowance, growth.until_full) {
        (Some(doubt), ..) => format!("; {}", excuse(doubt)),
        (_, Some(entry), _) if bytes <= entry.size => {
            format!(", which the settings allow: {}", entry.reason.trim_end_matches('.'))
        }
        _ if growth.ran_out.is_some() => ", until an allocation failed".to_owned(),
        (.., Some(time)) => format!("; at this rate the GPU is full in {}", roughly(time)),
        _ => String::new(),
    };
    let during = growth.test.map(|test| format!(", during {}", builder.owner_name(test)));
    let mut details = vec![format!("the memory grew in {process}{}", during.unwrap_or_default())];
    details.extend(growth.holds.iter().take(NAMED).map(kept_by::line));
    if growth.holds.is_empty() && growth.doubt.is_none() && process.python.is_some() {
        details.push(match builder.views.holders.unsearchable(growth.process) {
            Some(_) => "to see what keeps it, install the gputrace package in that Python".into(),
            None => "to see what keeps it, run `gputrace why PID` while it grows".into(),
        });
    }
    let others = builder.growing_places(growth).into_iter().skip(1);
    let others = others.filter(|other| other.bytes.0 >= bytes.0 / 20).take(NAMED);
    details.extend(others.filter_map(|other| {
        Some(format!("{} of the growth is from {}", other.bytes, place(&other.distinct_site?)))
    }));
    let excess = growth.allowance.iter().filter(|entry| bytes > entry.size);
    details.extend(
        excess.map(|it| format!("the settings allow {} for {it} ({})", it.size, it.reason)),
    );
    let message = format!("{} a step, {amount}{outlook}.", growth.bytes_per_step);
    Words::new(message, details, (growth.reason() == Reason::Growth).then(|| fix(growth).into()))
}

fn excuse(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::Released => "it was released only when the work ended",
        Doubt::Bounded => "its holder has a limit that it has not reached",
        Doubt::Gathered => "it then seems to have been joined into one allocation",
        Doubt::Resized => "it is one allocation that gets larger, as a KV cache does",
        Doubt::Pooled => "it is a library's pool, which may only be caching",
        Doubt::Slowing => "it is slowing, as a cache does when it fills",
        Doubt::Idle => "the process then allocated nothing for a long time",
        Doubt::Filling => "the program may only have been setting up",
    }
}

fn fix(growth: &growth::Growth) -> &'static str {
    let hold = growth.holds.first();
    match hold.map(|hold| hold.how) {
        Some(How::Graph) => super::fix::GRAPH,
        Some(How::Traceback) => "keep the exception's text, not the exception with its frames",
        Some(How::Garbage) => "break the cycle, or call `gc.collect()` every few steps",
        Some(How::Bounded) => "lower the limit of what keeps it",
        Some(How::Unreferenced) | None if !growth.are_tensors => {
            "free each allocation, or close what made it, when its step or request ends"
        }
        Some(How::Unreferenced) => {
            "look for native code that keeps these tensors, such as a hook or a CUDA graph"
        }
        None => "find what keeps these tensors or their graph, and have it let go after each step",
        _ if hold.is_some_and(|hold| hold.path.contains(".<cache>")) => {
            "give the cache a `maxsize`"
        }
        _ if growth.are_tensors => {
            "remove entries when they are done with, limit their number, or keep them on the CPU"
        }
        _ => "free and remove entries when they are done with, or limit their number",
    }
}

fn roughly(time: Duration) -> String {
    if time.as_secs() < 2 {
        "under 2 seconds".to_owned()
    } else {
        format!("about {}", long_time(time))
    }
}
