//! How the live bytes of one stack have risen.
//!
//! Memory that grows keeps setting new highs, and all other memory soon stops. So only highs are
//! noted, and an allocation that sets none costs an addition and a comparison.

use gputrace_format::Time;

use crate::ledger::SpanId;
use crate::units::Bytes;

/// When there are this many points, every other one is dropped.
const MAX_POINTS: usize = 64;

/// How much a process has done. It goes on when the process works, and not when it waits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    /// Its allocations, and the ends of its `gputrace.span`s.
    pub work: u64,
    pub frees: u64,
}

/// A moment at which the stack held more than ever before.
#[derive(Clone, Copy, Debug, Default)]
pub struct High {
    pub time: Time,
    pub clock: Clock,
    pub bytes: Bytes,
    pub allocations: u64,
    /// How many highs the rise has had, and in how many spans, this one included.
    pub number: u64,
    pub spans: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Trend {
    pub are_tensors: bool,
    /// What is live.
    pub bytes: Bytes,
    pub allocations: u64,
    /// All of its allocations, and the process's work at the first and at the last of them.
    pub made: u64,
    pub first_made: u64,
    pub last_made: u64,
    pub high: High,
    /// `made` at that high, and the span that was open.
    pub made_at_high: u64,
    pub span: Option<SpanId>,
    /// It has held less than half of its high since then. Its next high begins a new rise.
    pub has_fallen: bool,
    /// Every `1 << thinned`th high of this rise, before the newest.
    points: Vec<High>,
    thinned: u32,
}

impl Trend {
    /// Whether that is a new high.
    #[inline(always)]
    pub fn add(&mut self, bytes: Bytes, now: Time, clock: Clock, span: Option<SpanId>) -> bool {
        self.bytes += bytes;
        self.allocations += 1;
        self.count(1, clock);
        let is_high = self.bytes > self.high.bytes;
        if is_high {
            self.note_high(now, clock, span);
        }
        is_high
    }

    #[inline]
    pub fn remove(&mut self, bytes: Bytes) {
        self.remove_unseen(bytes);
        self.look_for_fall();
    }

    /// Between the exact instants of a compacted past, the stack only seems to fall.
    #[inline]
    pub fn remove_unseen(&mut self, bytes: Bytes) {
        self.bytes -= bytes;
        self.allocations = self.allocations.saturating_sub(1);
    }

    #[inline]
    pub fn look_for_fall(&mut self) {
        self.has_fallen |= self.bytes.0 < self.high.bytes.0 / 2;
    }

    /// A compacted past has left out that many allocations, which are taken to be spread evenly.
    pub fn count_omitted(&mut self, made: u64, clock: Clock) {
        let since_first = |work: u64| work.saturating_sub(self.first_made) as f64;
        let share = since_first(self.high.clock.work) / since_first(clock.work).max(1.0);
        self.made_at_high = self.made_at_high.saturating_add((made as f64 * share) as u64);
        self.made = self.made.saturating_add(made);
    }

    /// By itself, this is for allocations that came and went, and were folded out of the log.
    #[inline]
    pub fn count(&mut self, made: u64, clock: Clock) {
        if self.made == 0 {
            self.first_made = clock.work;
        }
        (self.made, self.last_made) = (self.made.saturating_add(made), clock.work);
    }

    #[inline(never)]
    fn note_high(&mut self, time: Time, clock: Clock, span: Option<SpanId>) {
        if std::mem::take(&mut self.has_fallen) {
            (self.points, self.thinned, self.high, self.span) = Default::default();
        }
        let before = self.high;
        if before.number > 0 && (before.number - 1).is_multiple_of(1 << self.thinned) {
            self.points.push(before);
        }
        if self.points.len() == MAX_POINTS {
            self.points = self.points.iter().step_by(2).copied().collect();
            self.thinned += 1;
        }
        let spans = before.spans + u64::from(span.is_some() && span != self.span);
        let (bytes, allocations, number) = (self.bytes, self.allocations, before.number + 1);
        self.high = High { time, clock, bytes, allocations, number, spans };
        (self.made_at_high, self.span) = (self.made, span);
    }

    /// Highs from all over the latest rise, with its first and its newest.
    pub fn highs(&self) -> Vec<High> {
        self.points.iter().copied().chain([self.high]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(trend: &mut Trend, work: u64) {
        trend.add(Bytes::MIB, Time(work), Clock { work, frees: 0 }, None);
    }

    #[test]
    fn a_long_rise_keeps_few_points_evenly_and_its_ends_exactly() {
        let mut trend = Trend::default();
        (1..=1_000_000).for_each(|work| add(&mut trend, work));
        let numbers: Vec<_> = trend.highs().iter().map(|high| high.allocations).collect();
        let expected = (1..1_000_000).step_by(16_384).chain([1_000_000]);
        assert_eq!(numbers, expected.collect::<Vec<_>>());
    }

    #[test]
    fn a_high_after_a_fall_begins_a_new_rise() {
        let mut trend = Trend::default();
        (1..=10).for_each(|work| add(&mut trend, work));
        (0..10).for_each(|_| trend.remove(Bytes::MIB));
        (11..=22).for_each(|work| add(&mut trend, work));
        let highs: Vec<_> = trend.highs().iter().map(|high| high.clock.work).collect();
        assert_eq!((highs, trend.has_fallen), (vec![21, 22], false));
    }
}
