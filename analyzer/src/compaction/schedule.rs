//! When to compact, and up to what time.

use gputrace_format::Time;

/// A compaction is due when the run has gained this share of its cap.
const SHARE_OF_CAP: u64 = 8;
/// The collector's memory grows faster with samples and spans than the disk does, so a byte of its own
/// log weighs this much, and so does a span's beginning or end.
const WEIGHTS: [u64; 3] = [1, 8, 2 << 10];

pub struct Schedule {
    step: u64,
    /// The figures as they were last seen. They fall when files are deleted, or the ledger is rebuilt.
    last: [u64; 3],
    /// All that they have ever gained, and how much of that is in the past.
    weight: u64,
    compacted: u64,
    /// The next compaction ends here, so that the latest quarter of a step stays in full detail.
    cut: Option<(Time, u64)>,
}

impl Schedule {
    pub fn new(cap: u64) -> Self {
        Self { step: cap / SHARE_OF_CAP, last: [0; 3], weight: 0, compacted: 0, cut: None }
    }

    pub fn weigh(&mut self, processes_logs: u64, own_log: u64, boundaries: u64, now: Time) {
        let figures = [processes_logs, own_log, boundaries];
        for ((figure, last), weight) in figures.into_iter().zip(&mut self.last).zip(WEIGHTS) {
            self.weight += figure.saturating_sub(std::mem::replace(last, figure)) * weight;
        }
        if self.weight - self.compacted > self.step / 4 * 3 {
            self.cut.get_or_insert((now, self.weight));
        }
    }

    /// A log's first file is never deleted while its process lives, so it is closed early.
    pub fn wants_parts(&self) -> bool {
        self.weight > self.step / 2
    }

    pub fn take_due(&mut self) -> Option<Time> {
        let (cut, weight) = self.cut.take_if(|_| self.weight - self.compacted > self.step)?;
        self.compacted = weight;
        Some(cut)
    }
}
