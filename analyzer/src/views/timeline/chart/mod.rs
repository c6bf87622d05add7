//! A sum of tracks over time, in a bounded number of changes.
//!
//! Time is cut into buckets, of which three instants are kept: the highest sum, the lowest and the
//! last. Each is a state that really was, for all tracks at once, so a stack of them never shows a
//! peak that did not happen, or hides one that did. The buckets widen as the chart fills.

use gputrace_format::Time;

use crate::units::Bytes;

/// A chart is thinned to half of this when it has so many changes.
const MAX_CHANGES: usize = 1 << 15;
/// Pins past these would leave no room for the rest.
const MAX_PINS: usize = 1 << 10;
const FIRST_WIDTH_NANOS: u64 = 1 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    pub time: Time,
    pub track: usize,
    /// What the track holds from then on.
    pub bytes: Bytes,
}

#[derive(Clone, Copy, Default)]
struct Track {
    now: Bytes,
    /// As the chart's changes have it.
    kept: Bytes,
    is_touched: bool,
}

/// An instant of the open bucket.
#[derive(Clone, Default)]
struct Instant {
    time: Time,
    sum: Bytes,
    /// For the tracks that had been touched by then.
    values: Vec<Bytes>,
}

#[derive(Clone, Default)]
pub struct Chart {
    changes: Vec<Change>,
    tracks: Vec<Track>,
    pins: Vec<Time>,
    /// Zero until it is first thinned.
    width_nanos: u64,
    /// The time of the latest change, and the sum since.
    time: Time,
    sum: Bytes,
    bucket_end: Time,
    touched: Vec<usize>,
    highest: Instant,
    lowest: Instant,
}

impl Chart {
    pub fn add_track(&mut self) -> usize {
        self.tracks.push(Track::default());
        self.tracks.len() - 1
    }

    #[inline]
    pub fn step(&mut self, time: Time, track: usize, bytes: Bytes, up: bool) {
        self.set(time, track, self.tracks[track].now.moved(bytes, up));
    }

    #[inline]
    pub fn set(&mut self, time: Time, index: usize, bytes: Bytes) {
        if time >= self.bucket_end {
            self.turn(time);
        } else if time > self.time && self.sum < self.lowest.sum {
            // A low counts only if it lasted: a block is resized by counting it out and in again.
            self.lowest.take(self.time, self.sum, &self.touched, &self.tracks);
        }
        self.apply(time, index, bytes);
        if self.sum > self.highest.sum {
            self.highest.take(time, self.sum, &self.touched, &self.tracks);
        }
    }

    /// Keeps the present state exact, however much the chart is thinned.
    pub fn pin(&mut self) {
        if self.pins.len() < MAX_PINS {
            self.close();
            self.pins.extend(self.changes.last().map(|change| change.time));
        }
    }

    /// In order of time.
    pub fn changes(&self) -> Vec<Change> {
        let mut closed = self.clone();
        closed.close();
        closed.changes
    }

    /// The span of time within which only the extremes are kept.
    pub fn resolution_nanos(&self) -> u64 {
        self.width_nanos.max(FIRST_WIDTH_NANOS)
    }

    #[inline]
    fn apply(&mut self, time: Time, index: usize, bytes: Bytes) {
        let track = &mut self.tracks[index];
        (self.time, self.sum) = (time, self.sum - track.now + bytes);
        track.now = bytes;
        if !std::mem::replace(&mut track.is_touched, true) {
            self.touched.push(index);
        }
    }

    #[cold]
    fn turn(&mut self, time: Time) {
        self.close();
        if self.changes.len() >= MAX_CHANGES {
            self.thin();
        }
        self.open(time);
    }

    fn open(&mut self, time: Time) {
        let width = self.resolution_nanos();
        self.bucket_end = Time((time.0 - time.0 % width).saturating_add(width));
        for extreme in [&mut self.highest, &mut self.lowest] {
            extreme.take(time, self.sum, &[], &[]);
        }
    }

    fn close(&mut self) {
        let mut last = Instant::default();
        last.take(self.time, self.sum, &self.touched, &self.tracks);
        let mut instants = [&self.lowest, &self.highest, &last];
        // A low is seen only as time moves on, so within one time it comes after the high.
        if self.highest.time <= self.lowest.time {
            instants.swap(0, 1);
        }
        for instant in instants {
            // Records may share a time, but no two states of the chart do.
            let earliest = self.changes.last().map_or(0, |last| last.time.0.saturating_add(1));
            let time = instant.time.max(Time(earliest));
            for (&track, &bytes) in self.touched.iter().zip(&instant.values) {
                if std::mem::replace(&mut self.tracks[track].kept, bytes) != bytes {
                    self.changes.push(Change { time, track, bytes });
                }
            }
        }
        self.touched.drain(..).for_each(|track| self.tracks[track].is_touched = false);
        self.bucket_end = Time(0);
    }

    /// Plays the changes into wider buckets, until half are gone or one bucket has them all.
    fn thin(&mut self) {
        while self.changes.len() > MAX_CHANGES / 2 && self.resolution_nanos() <= self.time.0 / 2 {
            let mut wider = Self {
                tracks: vec![Track::default(); self.tracks.len()],
                width_nanos: self.resolution_nanos() * 2,
                ..Self::default()
            };
            for instant in self.changes.chunk_by(|one, next| one.time == next.time) {
                wider.replay(instant);
                if self.pins.binary_search(&instant[0].time).is_ok() {
                    wider.pin();
                }
            }
            wider.close();
            *self = wider;
        }
    }

    /// The changes of one instant make one state, with no sums in between.
    fn replay(&mut self, instant: &[Change]) {
        let time = instant[0].time;
        if time >= self.bucket_end {
            self.close();
            self.open(time);
        }
        instant.iter().for_each(|change| self.apply(time, change.track, change.bytes));
        if self.sum > self.highest.sum {
            self.highest.take(time, self.sum, &self.touched, &self.tracks);
        } else if self.sum < self.lowest.sum {
            self.lowest.take(time, self.sum, &self.touched, &self.tracks);
        }
    }
}

impl Instant {
    fn take(&mut self, time: Time, sum: Bytes, touched: &[usize], tracks: &[Track]) {
        (self.time, self.sum) = (time, sum);
        self.values.clear();
        self.values.extend(touched.iter().map(|track| tracks[*track].now));
    }
}

#[cfg(test)]
mod tests;
