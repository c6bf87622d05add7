//! The timeline of one run, from its ledger.

use foldhash::HashMap;
use gputrace_format::Time;

use super::*;
use crate::ledger::timeline::Chart;
use crate::ledger::{DeviceId, ProcessId, SpanId, SpanKind};
use crate::report::Builder;
use crate::rules::Finding;

/// Where the ledger's things are in a run's lists.
struct Places {
    processes: HashMap<ProcessId, usize>,
    spans: HashMap<SpanId, usize>,
}

impl Places {
    fn interval(&self, span: Option<SpanId>) -> Option<usize> {
        self.spans.get(&span?).copied()
    }
}

impl Builder<'_> {
    pub(in crate::report) fn timeline(&self, _judged: &[Finding]) -> Timeline {
        let (spans, intervals): (Vec<_>, _) =
            self.ledger.spans.iter().filter_map(|(id, _)| Some((id, self.interval(id)?))).unzip();
        let listed = self.listed_processes();
        let places = Places {
            processes: listed.iter().copied().zip(0..).collect(),
            spans: spans.into_iter().zip(0..).collect(),
        };
        let (mut holdings, origins) = self.holdings(&places);
        let cards = self
            .cards_in_order()
            .into_iter()
            .map(|device| self.card(device, &places, holdings.remove(&device).unwrap_or_default()));
        let (seconds, cards) = (self.seconds(self.ledger.now), cards.collect());
        let lifetimes = self.lifetimes(&listed, &places);
        Timeline { runs: vec![Run { seconds, lifetimes, intervals, cards, origins }] }
    }

    /// Since the run's first record.
    pub(in crate::report) fn seconds(&self, time: Time) -> f64 {
        let first = self.ledger.processes.values().next();
        time.since(first.map_or(Time(0), |first| first.first_seen)).as_secs_f64()
    }

    fn interval(&self, id: SpanId) -> Option<Interval> {
        let span = &self.ledger.spans[id];
        Some(Interval {
            kind: match span.kind {
                SpanKind::Test => IntervalKind::Test,
                SpanKind::Section { .. } => IntervalKind::Section,
                SpanKind::Fixture { .. } => IntervalKind::Fixture,
                SpanKind::Import => return None,
            },
            name: span.name.clone(),
            attempt: span.attempt,
            pid: self.ledger.runners[span.runner].identity.1.pid,
            from: self.seconds(span.began),
            to: span.ended.map(|ended| self.seconds(ended)),
            failed: span.failed,
        })
    }

    fn lifetimes(&self, listed: &[ProcessId], places: &Places) -> Vec<Lifetime> {
        let processes = || listed.iter().map(|id| &self.ledger.processes[*id]);
        let latest: HashMap<_, _> =
            processes().map(|process| process.identity()).zip(0..).collect();
        let lifetimes = processes().map(|process| {
            let starter = process.started_by.as_ref().filter(|by| !by.is_ambiguous);
            Lifetime {
                pid: process.start.key.pid,
                name: process.name.clone(),
                parent: process.line().skip(1).find_map(|ancestor| latest.get(&ancestor).copied()),
                started_by: places.interval(starter.map(|by| by.span)),
                from: self.seconds(process.start.born.min(process.first_seen)),
                to: process.ended.map(|ended| self.seconds(ended)),
            }
        });
        lifetimes.collect()
    }

    fn holdings(&self, places: &Places) -> (HashMap<DeviceId, Vec<Holding>>, Vec<Origin>) {
        let (mut by_card, mut origins) = (HashMap::<_, Vec<_>>::default(), Vec::new());
        let mut by_site = HashMap::default();
        for stay in self.ledger.stays() {
            let Some(&process) = places.processes.get(&stay.process) else { continue };
            let site = self.ledger.stacks.all[stay.stack].site;
            let origin = *by_site.entry(site).or_insert_with(|| {
                origins.push(self.origin(stay.stack));
                origins.len() - 1
            });
            by_card.entry(stay.device).or_default().push(Holding {
                from: self.seconds(stay.born),
                to: stay.freed.map(|freed| self.seconds(freed)),
                bytes: stay.bytes,
                is_tensor: stay.is_tensor,
                is_segment: stay.is_segment,
                process,
                interval: places.interval(stay.span),
                origin,
            });
        }
        (by_card, origins)
    }

    fn card(&self, device: DeviceId, places: &Places, holdings: Vec<Holding>) -> Card {
        let unused = Default::default();
        let card = self.ledger.timeline.card(device).unwrap_or(&unused);
        let [allocated, cached, tensors] = [&card.allocated, &card.cached, &card.tensors]
            .map(|chart| self.steps(chart, card.processes.len()));
        let tracks = card.processes.iter().zip(allocated.into_iter().zip(cached).zip(tensors));
        let series = tracks.filter_map(|(id, ((allocated, cached), tensors))| {
            Some(Series { process: *places.processes.get(id)?, allocated, cached, tensors })
        });
        let mut samples = Chart::default();
        let track = samples.add_track();
        for (time, balance) in self.ledger.watch.balances.get(&device).into_iter().flatten() {
            samples.set(*time, track, balance.used);
        }
        Card {
            device: self.uuid(device),
            series: series.collect(),
            used: self.steps(&samples, 1).remove(track),
            failures: self.failures_on(device, places),
            holdings,
            resolution_seconds: card.allocated.resolution_nanos() as f64 / 1e9,
        }
    }

    fn failures_on(&self, device: DeviceId, places: &Places) -> Vec<Failure> {
        let all = self.ledger.shortages.failures.iter();
        let failures = all.filter(|it| it.call.device == Some(device)).filter_map(|failure| {
            Some(Failure {
                at: self.seconds(failure.call.at),
                bytes: failure.wanted,
                process: *places.processes.get(&failure.call.process)?,
                interval: places.interval(failure.call.test),
            })
        });
        let mut failures: Vec<_> = failures.collect();
        failures.sort_by(|one, other| one.at.total_cmp(&other.at));
        failures
    }

    /// By track.
    fn steps(&self, chart: &Chart, tracks: usize) -> Vec<Steps> {
        let mut steps = vec![Steps::new(); tracks];
        for change in chart.changes() {
            steps[change.track].push((self.seconds(change.time), change.bytes));
        }
        steps
    }
}
