//! Which old runs stay in the default folder.

use std::time::Duration;

const DAY: f64 = 86_400.0;

/// A run stays if it is among the newest `runs`, or was written to within `time`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    pub runs: usize,
    pub time: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { runs: 20, time: Duration::from_secs_f64(DAY) }
    }
}

impl Retention {
    pub fn set_runs(&mut self, text: &str) -> Result<(), String> {
        let is_all = text.trim().eq_ignore_ascii_case("all");
        let runs = if is_all { Some(usize::MAX) } else { text.trim().parse().ok() };
        // Zero means "no limit" in too many tools to let it mean "none" here.
        let runs = runs.filter(|runs| *runs > 0);
        self.runs = runs.ok_or(format!("{text:?} is neither a number from 1 up nor `all`"))?;
        Ok(())
    }

    pub fn set_days(&mut self, text: &str) -> Result<(), String> {
        let days = text.trim().parse::<f64>().ok();
        let time = days.and_then(|days| Duration::try_from_secs_f64(days * DAY).ok());
        self.time = time.ok_or(format!("{text:?} is not a number of days, such as 7 or 0.5"))?;
        Ok(())
    }
}
