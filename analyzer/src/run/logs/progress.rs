//! Shows how far a long analysis has come, on standard error if that is a terminal.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A shorter analysis shows nothing.
const PATIENCE: Duration = Duration::from_millis(500);
const STYLE: &str = "gputrace: reading the run {wide_bar} {percent}%, {eta} left";

pub struct Progress {
    began: Instant,
    bytes: u64,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new(bytes: u64) -> Self {
        Self { began: Instant::now(), bytes, bar: None }
    }

    pub fn show(&mut self, bytes_left: u64) {
        if self.began.elapsed() >= PATIENCE {
            let bar = self.bar.get_or_insert_with(|| {
                let style = ProgressStyle::with_template(STYLE).expect("a test shows it");
                ProgressBar::new(self.bytes).with_style(style).with_finish(ProgressFinish::AndClear)
            });
            bar.set_position(self.bytes.saturating_sub(bytes_left));
        }
    }
}
