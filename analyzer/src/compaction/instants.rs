//! Chooses the instants at which all that was held is kept: every peak, the landmarks of the run, and
//! the lowest and the highest point of each period. Periods double in length as the run goes on.

use std::collections::BTreeMap;

use gputrace_format::Time;

use super::candidates::Number;
use crate::ledger::{IdMap, Ledger, ProcessId};
use crate::units::Bytes;

const MAX_PERIODS: usize = 256;
const MIN_PERIODS: usize = 16;
/// As a power of two of nanoseconds: 17 ms.
const SHORTEST_PERIOD: u32 = 24;

/// Just after the record of that number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant {
    pub number: Number,
    pub time: Time,
}

/// The first instant at which a figure was at its highest.
#[derive(Clone, Copy, Default)]
pub struct Peak(Option<(u64, Instant)>);

#[derive(Clone, Copy, Default)]
struct Period {
    lowest: Peak,
    highest: Peak,
    /// By NVML's figures.
    fullest: Peak,
}

#[derive(Default)]
pub struct Instants {
    /// Landmarks, and the peaks between them.
    fixed: Vec<Instant>,
    /// The peak of each figure since the last landmark that concerned it.
    processes: IdMap<ProcessId, Vec<Peak>>,
    cards: Vec<Peak>,
    period: u32,
    periods: BTreeMap<u64, Period>,
}

impl Peak {
    #[inline]
    pub fn raise(&mut self, figure: u64, now: Instant) {
        if self.0.is_none_or(|(most, _)| figure > most) {
            self.0 = Some((figure, now));
        }
    }

    pub fn instant(&self) -> Option<Instant> {
        self.0.map(|(_, instant)| instant)
    }

    fn join(&mut self, later: Self) {
        later.0.inspect(|(figure, instant)| self.raise(*figure, *instant));
    }
}

impl Instants {
    /// `period` is what an earlier compaction had reached.
    pub fn new(period: u32) -> Self {
        Self { period: period.clamp(SHORTEST_PERIOD, 63), ..Self::default() }
    }

    pub fn period(&self) -> u32 {
        self.period
    }

    pub fn fix(&mut self, instant: Instant) {
        self.fixed.push(instant);
    }

    /// The peaks before it and after it are kept apart, as those of an engine's stages have to be.
    pub fn landmark(&mut self, now: Instant, process: Option<ProcessId>) {
        let own = process.map(|id| std::mem::take(self.processes.or_default(id)));
        let peaks = own.into_iter().flatten().chain(self.cards.drain(..));
        self.fixed.extend(peaks.filter_map(|peak| peak.instant()).chain([now]));
    }

    /// Call after a record that may have raised what the process holds.
    pub fn raise_peaks(&mut self, ledger: &Ledger, process: ProcessId, now: Instant) {
        let (account, own) = (&ledger.blocks[process], self.processes.or_default(process));
        let (tally, tensors) = (&account.tally, &account.tensors.tally);
        raise_row(own, 0, [tally.held, tally.host, tensors.held, Bytes::ZERO], now);
        for (device, on) in tally.devices.iter() {
            let tensors = tensors.devices.get(device).map_or(Bytes::ZERO, |on| on.held);
            let (card, row) = (ledger.blocks.card(device), usize::from(device));
            raise_row(own, 1 + row, [on.held, tensors, on.torch.allocated, on.torch.reserved], now);
            let figures = [card.held, card.resident(), card.torch.allocated, card.torch.reserved];
            raise_row(&mut self.cards, row, figures, now);
        }
    }

    /// Call only where the ledger has all that was held.
    pub fn note_level(&mut self, ledger: &Ledger, now: Instant) {
        let cards = ledger.devices.iter().map(|(device, _)| ledger.blocks.card(device));
        let in_use = cards.map(|card| card.held - card.torch.reserved + card.torch.allocated);
        let (Bytes(level), period) = (in_use.sum(), self.period_of(now));
        period.lowest.raise(!level, now);
        period.highest.raise(level, now);
    }

    pub fn note_sample(&mut self, used: u64, now: Instant) {
        self.period_of(now).fullest.raise(used, now);
    }

    /// Doubles the periods' length, unless they are few already.
    pub fn coarsen(&mut self) -> bool {
        if self.periods.len() <= MIN_PERIODS {
            return false;
        }
        self.period += 1;
        for (index, later) in std::mem::take(&mut self.periods) {
            let period = self.periods.entry(index / 2).or_default();
            period.lowest.join(later.lowest);
            period.highest.join(later.highest);
            period.fullest.join(later.fullest);
        }
        true
    }

    /// Those that `coarsen` makes fewer.
    pub fn of_periods(&self) -> impl Iterator<Item = Instant> {
        let peaks = self.periods.values().flat_map(|it| [it.lowest, it.highest, it.fullest]);
        peaks.filter_map(|peak| peak.instant())
    }

    pub fn all(&self) -> impl Iterator<Item = Instant> {
        let peaks = self.processes.iter().flat_map(|(_, peaks)| peaks).chain(&self.cards);
        peaks.filter_map(Peak::instant).chain(self.fixed.iter().copied()).chain(self.of_periods())
    }

    fn period_of(&mut self, now: Instant) -> &mut Period {
        while self.periods.len() > MAX_PERIODS && self.coarsen() {}
        self.periods.entry(now.time.0 >> self.period).or_default()
    }
}

/// `peaks` has a row of four for each device.
#[inline]
fn raise_row(peaks: &mut Vec<Peak>, row: usize, figures: [Bytes; 4], now: Instant) {
    if peaks.len() < 4 * (row + 1) {
        peaks.resize(4 * (row + 1), Peak::default());
    }
    for (peak, Bytes(figure)) in peaks[4 * row..].iter_mut().zip(figures) {
        if figure != 0 {
            peak.raise(figure, now);
        }
    }
}
