//! The timeline of one run, from its ledger.

use foldhash::HashMap;
use gputrace_format::Time;

use super::*;
use crate::ledger::{DeviceId, ProcessId, SpanId, SpanKind};
use crate::report::Builder;
use crate::views::samples::Balance;
use crate::views::timeline::{self as view, Chart};

/// Where the ledger's things are in a run's lists.
pub(super) struct Positions {
    processes: HashMap<ProcessId, usize>,
    spans: HashMap<SpanId, usize>,
}

impl Positions {
    pub fn interval(&self, span: Option<SpanId>) -> Option<usize> {
        self.spans.get(&span?).copied()
    }
}

impl Builder<'_> {
    /// It is empty unless the command asked for that view.
    pub(in crate::report) fn timeline(&self) -> Timeline {
        let Some(view) = &self.views.timeline else { return Timeline::default() };
        let (spans, intervals): (Vec<_>, _) =
            self.ledger.scopes.spans().filter_map(|(id, _)| Some((id, self.interval(id)?))).unzip();
        let listed = self.listed_processes();
        let positions = Positions {
            processes: listed.iter().copied().zip(0..).collect(),
            spans: spans.iter().copied().zip(0..).collect(),
        };
        let (mut holdings, origins) = self.holdings(view, &positions);
        let gpus = self.cards_in_order();
        let shares = spans.iter().map(|span| self.shares(view, *span, &gpus)).collect();
        let cards = gpus.iter().map(|&device| {
            self.card(view, device, &positions, holdings.remove(&device).unwrap_or_default())
        });
        let (seconds, cards) = (self.seconds(self.ledger.now), cards.collect());
        let lifetimes = self.lifetimes(view, &listed, &positions);
        Timeline { runs: vec![Run { seconds, lifetimes, intervals, shares, cards, origins }] }
    }

    /// Since the run's first record.
    pub(in crate::report) fn seconds(&self, time: Time) -> f64 {
        let first = self.ledger.processes.values().next();
        time.since(first.map_or(Time(0), |first| first.first_seen)).as_secs_f64()
    }

    fn interval(&self, id: SpanId) -> Option<Interval> {
        let span = &self.ledger.scopes[id];
        Some(Interval {
            kind: match span.kind {
                SpanKind::Test => IntervalKind::Test,
                SpanKind::Section { .. } => IntervalKind::Section,
                SpanKind::Fixture { .. } => IntervalKind::Fixture,
                SpanKind::Import => return None,
            },
            name: span.name.clone(),
            attempt: span.attempt,
            pid: self.ledger.scopes[span.runner].identity.1.pid,
            from: self.seconds(span.began),
            to: span.ended.map(|ended| self.seconds(ended)),
            failed: span.failed,
        })
    }

    fn holdings(
        &self,
        view: &view::Timeline,
        positions: &Positions,
    ) -> (HashMap<DeviceId, Vec<Holding>>, Vec<Origin>) {
        let (mut by_card, mut origins) = (HashMap::<_, Vec<_>>::default(), Vec::new());
        let mut by_site = HashMap::default();
        for block in view.lifetimes(self.ledger) {
            let Some(&process) = positions.processes.get(&block.process) else { continue };
            let site = self.ledger.stacks[block.stack].site;
            let origin = *by_site.entry(site).or_insert_with(|| {
                origins.push(self.origin(block.stack));
                origins.len() - 1
            });
            by_card.entry(block.device).or_default().push(Holding {
                from: self.seconds(block.born),
                to: block.freed.map(|freed| self.seconds(freed)),
                bytes: block.bytes,
                is_tensor: block.is_tensor,
                is_segment: block.is_segment,
                process,
                interval: positions.interval(block.span),
                origin,
            });
        }
        (by_card, origins)
    }

    fn card(
        &self,
        view: &view::Timeline,
        device: DeviceId,
        positions: &Positions,
        holdings: Vec<Holding>,
    ) -> Card {
        let unused = Default::default();
        let card = view.cards.get(device).unwrap_or(&unused);
        let mut charts = [&card.allocated, &card.cached, &card.tensors, &card.reserved]
            .map(|chart| self.steps(chart, card.processes.len()));
        let series = card.processes.iter().enumerate().filter_map(|(track, id)| {
            let [allocated, cached, mut tensors, reserved] =
                charts.each_mut().map(|steps| std::mem::take(&mut steps[track]));
            // What became of the tensors is unknown, so none of the cache can be called idle.
            let is_opaque = self.ledger.blocks[*id].tensors.was_given_up;
            tensors.retain(|_| !is_opaque);
            let process = *positions.processes.get(id)?;
            Some(Series { process, allocated, cached, tensors, reserved })
        });
        Card {
            device: self.uuid(device),
            label: self.label(device),
            name: self.ledger.devices[device].name.clone(),
            total_bytes: self.ledger.devices[device].total,
            series: series.collect(),
            used: self.sampled(device, |it| it.used),
            untraced: [
                self.sampled(device, |it| it.overhead),
                self.sampled(device, |it| it.foreign),
                self.sampled(device, |it| Bytes(it.unexplained.try_into().unwrap_or(0))),
            ],
            failures: self.failures_on(device, positions),
            holdings,
            resolution_seconds: card.allocated.resolution_nanos() as f64 / 1e9,
        }
    }

    fn sampled(&self, device: DeviceId, figure: fn(&Balance) -> Bytes) -> Steps {
        let mut samples = Chart::default();
        let track = samples.add_track();
        for (time, balance) in self.views.samples.balances.get(&device).into_iter().flatten() {
            samples.set(*time, track, figure(balance));
        }
        self.steps(&samples, 1).remove(track)
    }

    fn failures_on(&self, device: DeviceId, positions: &Positions) -> Vec<Failure> {
        let all = self.views.shortages.failures.iter();
        let failures = all.filter(|it| it.call.device == Some(device)).filter_map(|failure| {
            Some(Failure {
                at: self.seconds(failure.call.at),
                bytes: failure.wanted,
                process: *positions.processes.get(&failure.call.process)?,
                interval: positions.interval(failure.call.test),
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
