//! Sees the wait out for processes that may outlive the run.

use std::time::Duration;

use anyhow::Result;
use gputrace_format::{Observation, ProcessKey, Record, Time};

use super::server::Collector;
use crate::host::key_of;
use crate::ledger::ProcessId;
use crate::rules::survivors;

const PERIOD: Duration = Duration::from_millis(50);
/// How long a runner may take from the end of its session to its own.
const EXIT_TIME: Duration = Duration::from_secs(60);

impl Collector {
    /// Whether all that outlived the command of `launcher` has ended, or has been seen past the wait.
    pub fn has_seen_out(&mut self, launcher: u32, command: Option<(ProcessKey, i32)>) -> bool {
        let Some((since, awaited)) = &self.shutdown_wait else {
            if let Some((key, status)) = command {
                self.record(&Record::Observation(Observation::Ended { key, status: Some(status) }));
            }
            self.record(&Record::Observation(Observation::CommandEnded(key_of(launcher))));
            self.shutdown_wait = Some((Time::now(), survivors::unsettled(&self.analysis)));
            return false;
        };
        // Parents and roots that ended long ago are known only after the next look.
        let is_early = !awaited.is_empty() && Time::now().since(*since) < PERIOD;
        let is_over =
            |id: &ProcessId| self.analysis.ledger.processes[*id].parentage.run_ended.is_some();
        !is_early && !awaited.iter().any(|id| is_over(id) && self.is_open(*id))
    }

    /// The plugin lets the collector go before its process exits, so the run's end is still to come.
    pub fn linger(&mut self) -> Result<()> {
        if self.shutdown_wait.is_none() {
            self.shutdown_wait = Some((Time::now(), survivors::unsettled(&self.analysis)));
            let (began, limit) = (Time::now(), self.analysis.policies.default.wait + EXIT_TIME);
            while self.awaits_any() && Time::now().since(began) < limit {
                std::thread::sleep(PERIOD);
                self.catch_up(Duration::ZERO)?;
            }
        }
        Ok(())
    }

    fn awaits_any(&self) -> bool {
        self.shutdown_wait.iter().flat_map(|(_, awaited)| awaited).any(|id| self.is_open(*id))
    }

    fn is_open(&self, id: ProcessId) -> bool {
        let process = &self.analysis.ledger.processes[id];
        process.start.domain == self.domain
            && process.ended.is_none()
            && !survivors::has_outlasted(process, self.analysis.policies.default.wait)
    }
}
