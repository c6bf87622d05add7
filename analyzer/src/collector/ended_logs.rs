//! Shrinks the logs of processes that have ended, so that a run with thousands of them fits its cap.

use std::path::Path;

use gputrace_format::{Compactor, caps};

use crate::host::Ends;
use crate::run::{Identity, Logs, store};

pub struct EndedLogs {
    boot_id: String,
    /// The logs that have not been looked at, with their writers.
    waiting: Vec<(Identity, String)>,
}

impl EndedLogs {
    pub fn new(boot_id: String) -> Self {
        Self { boot_id, waiting: Vec::new() }
    }

    pub fn add(&mut self, writer: Identity, name: String) {
        self.waiting.push((writer, name));
    }

    /// A log waits until its writer has ended, the collector has read it all, and nobody else is reading
    /// the run. On any trouble it stays as it is.
    pub fn catch_up(&mut self, directory: &Path, ends: &Ends, logs: &Logs) {
        let is_due = |writer: Identity| ends.has_ended(writer.1) && !logs.is_reading(writer);
        if self.waiting.iter().any(|(writer, _)| is_due(*writer))
            && logs.lock.if_alone(|| ()).is_some()
            && let Ok(compactor) = Compactor::new(directory, &self.boot_id, caps::RUN.bytes())
        {
            self.waiting.retain(|(writer, name)| {
                let mut has_to_wait = !is_due(*writer);
                if !has_to_wait && logs.may_replace(name) {
                    compactor.compact(&directory.join(name), |log| {
                        let stored = logs
                            .lock
                            .if_alone(|| {
                                logs.may_replace(name).then(|| store(directory, name, log))
                            })
                            .flatten();
                        has_to_wait = stored.is_none();
                        matches!(stored, Some(Ok(())))
                    });
                }
                has_to_wait
            });
        }
    }
}
