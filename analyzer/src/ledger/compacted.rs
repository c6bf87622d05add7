//! What the ledger makes of a run's compacted past, beyond the records that were kept.

use gputrace_format::past::Call as Kind;
use gputrace_format::{Location, Origin, Time};

use super::{Ledger, Notice, ProcessId, View};
use crate::run::Compacted;

#[derive(Default)]
pub struct Compaction {
    /// The records up to this time have been compacted.
    pub until: Option<Time>,
    /// How many spans were left out.
    pub spans: u64,
    is_being_read: bool,
}

impl Ledger {
    /// Whether the ledger has all that is held now. While it reads a compacted past, it has that only
    /// where it gives `Notice::Exact`.
    #[inline]
    pub fn is_exact(&self) -> bool {
        !self.compaction.is_being_read
    }

    pub(super) fn compacted(&mut self, time: Time, compacted: Compacted, view: &mut impl View) {
        self.now = self.now.max(time);
        match compacted {
            Compacted::Begin => self.compaction.is_being_read = true,
            Compacted::End => {
                (self.compaction.is_being_read, self.compaction.until) = (false, Some(self.now))
            }
            Compacted::Exact => view.notice(self, &Notice::Exact),
            Compacted::Skipped(log, skipped) => {
                self.compaction.spans = self.compaction.spans.saturating_add(skipped.spans);
                if let Some(process) = self.processes.writer_of(log) {
                    view.notice(self, &Notice::Skipped { process, skipped });
                }
            }
            Compacted::Omitted(log, kind, origin, count) => {
                if let Some(process) = self.processes.writer_of(log) {
                    self.omitted(process, &kind, origin, count, view);
                }
            }
        }
    }

    fn omitted(
        &mut self,
        process: ProcessId,
        kind: &Kind,
        origin: Origin,
        count: u64,
        view: &mut impl View,
    ) {
        let location = match *kind {
            Kind::Tensor(ordinal) => Location::Device(ordinal),
            Kind::Allocation(place) | Kind::Info(place) | Kind::Overhead(_, place) => place,
            Kind::Failed { place, .. } => place,
        };
        let mut call = self.call_at(process, location, origin);
        if let Kind::Allocation(_) | Kind::Tensor(_) = kind {
            call.device = self.locate(process, location);
            let is_tensor = matches!(kind, Kind::Tensor(_));
            self.blocks.count_omitted(process, (call.site, call.device), is_tensor, count);
        }
        view.notice(self, &Notice::Omitted { call, kind, count });
    }
}
