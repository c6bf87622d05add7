//! A trace for Perfetto: each card's counters and largest blocks, and each process with its tests.

mod trace;

use std::collections::{BTreeMap, HashMap};

use crate::report::place;
use crate::report::timeline::{Card, Interval, IntervalKind, Lifetime, Run, Steps};
use crate::report::{Report, Test};
use crate::units::Bytes;
use trace::{Trace, Track, size, text};

pub fn render(report: &Report) -> Vec<u8> {
    let mut trace = Trace::default();
    let (runs, simulated) =
        (&report.timeline.runs, if report.simulated { " (simulated)" } else { "" });
    let tests =
        report.tests.iter().map(|test| ((test.pid, &*test.id, test.attempt), test)).collect();
    for (index, run) in runs.iter().enumerate() {
        let root = (runs.len() > 1).then(|| trace.track(None, format!("run {}", index + 1)));
        for card in &run.cards {
            let track = trace.track(root, report.label(&card.device) + simulated);
            add_card(&mut trace, track, run, card);
        }
        let processes = trace.track(root, "processes".to_owned());
        for process in &run.lifetimes {
            let track = trace.track(Some(processes), name(process));
            let starter =
                process.started_by.map(|by| text("started_by", run.intervals[by].name.clone()));
            let stretch = (process.from, process.to.unwrap_or(run.seconds));
            trace.slice(track, stretch, name(process), starter.into_iter().collect());
        }
        add_intervals(&mut trace, root, run, &tests);
    }
    trace.into_bytes()
}

fn name(process: &Lifetime) -> String {
    format!("pid {} ({})", process.pid, process.name)
}

fn add_card(trace: &mut Trace, track: Track, run: &Run, card: &Card) {
    trace.counter(track, "allocated".to_owned(), &total(card));
    trace.counter(track, "used, by NVML".to_owned(), &card.used);
    for series in &card.series {
        let process = name(&run.lifetimes[series.process]);
        trace.counter(track, format!("{process}: allocated"), &series.allocated);
        trace.counter(track, format!("{process}: cached"), &series.cached);
        trace.counter(track, format!("{process}: tensors"), &series.tensors);
    }
    let whose = |process: usize, interval: Option<usize>, bytes| {
        let during = interval.map(|interval| text("during", run.intervals[interval].name.clone()));
        let details = [size("bytes", bytes), text("process", name(&run.lifetimes[process]))];
        details.into_iter().chain(during).collect::<Vec<_>>()
    };
    let mut failures = None;
    for failure in &card.failures {
        let lane =
            *failures.get_or_insert_with(|| trace.track(Some(track), "out of memory".into()));
        let details = whose(failure.process, failure.interval, failure.bytes);
        trace.instant(lane, failure.at, format!("{} refused", failure.bytes), details);
    }
    // Blocks overlap, so each has a track. Perfetto draws siblings of one name as one.
    for block in &card.holdings {
        let lane = if block.is_tensor { "largest tensors" } else { "largest allocations" };
        let (lane, origin) =
            (trace.track(Some(track), lane.to_owned()), &run.origins[block.origin]);
        let site = origin.distinct_site.as_ref().map(|site| format!(" at {}", place(site)));
        let callers = origin.frames().filter(|frame| frame.is_users).map(place);
        let mut details = whose(block.process, block.interval, block.bytes);
        details.push(text("stack", callers.collect::<Vec<_>>().join("\n")));
        let title = format!("{}{}", block.bytes, site.unwrap_or_default());
        trace.slice(lane, (block.from, block.to.unwrap_or(run.seconds)), title, details);
    }
}

/// The sum of the card's series.
fn total(card: &Card) -> Steps {
    let series = card.series.iter().enumerate();
    let mut points: Vec<_> = series
        .flat_map(|(index, it)| it.allocated.iter().map(move |point| (index, *point)))
        .collect();
    points.sort_by(|(_, (a, _)), (_, (b, _))| a.total_cmp(b));
    let (mut levels, mut sum) = (vec![Bytes::ZERO; card.series.len()], Bytes::ZERO);
    let instants = points.chunk_by(|(_, (a, _)), (_, (b, _))| a == b).map(|points| {
        for &(index, (_, bytes)) in points {
            sum = sum - std::mem::replace(&mut levels[index], bytes) + bytes;
        }
        (points[0].1.0, sum)
    });
    instants.collect()
}

fn add_intervals(
    trace: &mut Trace,
    root: Option<Track>,
    run: &Run,
    tests: &HashMap<(u32, &str, u32), &Test>,
) {
    let mut runners = BTreeMap::new();
    for Interval { kind, name, attempt, pid, from, to, .. } in &run.intervals {
        let (runner, own) = *runners.entry(pid).or_insert_with(|| {
            let runner = trace.track(root, format!("runner, pid {pid}"));
            (runner, trace.track(Some(runner), "tests".to_owned()))
        });
        let lane = match kind {
            IntervalKind::Test => own,
            IntervalKind::Section => trace.track(Some(runner), "spans".to_owned()),
            IntervalKind::Fixture => trace.track(Some(runner), "fixtures".to_owned()),
        };
        let test = tests.get(&(*pid, name, *attempt)).filter(|_| *kind == IntervalKind::Test);
        let details = test.into_iter().flat_map(|test| {
            [size("peak_bytes", test.peak_bytes), size("leaked_bytes", test.leaked_bytes)]
        });
        trace.slice(lane, (*from, to.unwrap_or(run.seconds)), name.clone(), details.collect());
    }
}
