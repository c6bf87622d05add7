//! Whether one stack's live bytes were still rising at a moment.
//!
//! It is measured against the process's work, and not against time: a server that waits for its next
//! request has not levelled off.

use crate::ledger::{DeviceId, SpanId, StackRef};
use crate::units::Bytes;
use crate::views::growth::{Clock, High, Key, MIN_HIGHS, Trend};
use crate::views::holders::Part;

/// A rise has ended once this many of its steps, and this share of its work, have added nothing.
const FLAT_STEPS: u64 = 3;
const FLAT_SHARE: f64 = 0.125;
/// Where only some of a stack's blocks are kept, it is chance how soon the next one is.
const UNLUCKY_STEPS: u64 = 8;
/// Each quarter of a steady rise's work adds at least this share of its bytes.
const QUARTERS_SHARE: f64 = 0.08;

/// The latest stretch in which a stack's highs rose steadily.
#[derive(Clone, Debug)]
pub struct Rise {
    pub stack: StackRef,
    pub device: Option<DeviceId>,
    /// The span of its newest high.
    pub span: Option<SpanId>,
    /// What was live at the moment, or else at the high from which it had fallen.
    pub bytes: Bytes,
    pub allocations: u64,
    pub are_tensors: bool,
    pub has_fallen: bool,
    /// At least two.
    pub highs: Vec<High>,
}

impl Rise {
    /// `now` is the process's clock at the moment.
    pub fn of((stack, device): Key, trend: &Trend, now: Clock) -> Option<Self> {
        let (all, last) = (trend.highs(), trend.high);
        // A rise that is less than half of what is held is a detail of something that has levelled.
        let is_most = |first: &High| first.bytes.0 <= last.bytes.0 / 2;
        let mut starts = (0..all.len()).take_while(|at| is_most(&all[*at]));
        let highs = all[starts.find(|at| is_steady(&all[*at..]))?..].to_vec();
        let (bytes, allocations) = match trend.has_fallen {
            true => (last.bytes, last.allocations),
            false => (trend.bytes, trend.allocations),
        };
        let Trend { span, are_tensors, has_fallen, .. } = *trend;
        let rise = Self { stack, device, span, bytes, allocations, are_tensors, has_fallen, highs };
        let flat_work = now.work.saturating_sub(last.clock.work) as f64;
        let step = rise.work() / (rise.count() - 1) as f64;
        let is_flat = flat_work > (FLAT_STEPS as f64 * step).max(FLAT_SHARE * rise.work());
        // A full cache goes on allocating, and frees as much.
        let own_flat = trend.made - trend.made_at_high;
        let is_turning_over = match trend.made_at_high / rise.count() {
            0 | 1 => own_flat > FLAT_STEPS * 2,
            made_in_a_step => own_flat > made_in_a_step.saturating_mul(UNLUCKY_STEPS),
        };
        (rise.count() >= MIN_HIGHS && !is_flat && !is_turning_over).then_some(rise)
    }

    pub fn part(&self) -> Part {
        let Self { stack, device, bytes, allocations, .. } = *self;
        Part { stack, device, bytes, allocations }
    }

    pub fn first(&self) -> High {
        self.highs[0]
    }

    pub fn last(&self) -> High {
        self.highs[self.highs.len() - 1]
    }

    /// How many highs it has had.
    pub fn count(&self) -> u64 {
        self.last().number - self.first().number + 1
    }

    /// How many more blocks it has than it had before. It is 1 if each replaces a smaller one.
    pub fn added(&self) -> u64 {
        self.last().allocations.saturating_sub(self.first().allocations) + 1
    }

    pub fn work(&self) -> f64 {
        (self.last().clock.work - self.first().clock.work) as f64
    }

    pub fn grown(&self) -> Bytes {
        self.last().bytes - self.first().bytes
    }

    /// The share of its bytes that the second half of its work has added.
    pub fn later_share(&self) -> f64 {
        1.0 - share_by(&self.highs, 0.5)
    }

    /// Whether both rose over much the same stretch of the process's work.
    pub fn is_in_step_with(&self, other: &Self) -> bool {
        let [one, other] = [self, other].map(|it| (it.first().clock.work, it.last().clock.work));
        let shared = one.1.min(other.1).saturating_sub(one.0.max(other.0));
        shared as f64 >= 0.6 * (one.1.max(other.1) - one.0.min(other.0)) as f64
    }
}

fn is_steady(highs: &[High]) -> bool {
    let shares = [0.0, 0.25, 0.5, 0.75, 1.0].map(|part| share_by(highs, part));
    shares.windows(2).all(|pair| pair[1] - pair[0] >= QUARTERS_SHARE)
}

/// The share of the rise's bytes that had been added after that part of its work.
fn share_by(highs: &[High], part: f64) -> f64 {
    let (first, last) = (highs[0], highs[highs.len() - 1]);
    let points = highs.iter().map(|high| (high.clock.work as f64, high.bytes.0 as f64));
    let work = first.clock.work as f64 + part * (last.clock.work - first.clock.work) as f64;
    (interpolate(points, work) - first.bytes.0 as f64) / (last.bytes - first.bytes).0.max(1) as f64
}

/// The height at `x` of the line through the points. It is 0 before the first, and flat after the last.
pub fn interpolate(points: impl Iterator<Item = (f64, f64)>, x: f64) -> f64 {
    let mut before = None;
    for (next_x, next_y) in points {
        if next_x > x {
            let between = |(at, y): (f64, f64)| y + (next_y - y) * (x - at) / (next_x - at);
            return before.map_or(0.0, between);
        }
        before = Some((next_x, next_y));
    }
    before.map_or(0.0, |(_, y)| y)
}
