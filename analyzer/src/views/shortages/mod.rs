//! What programs were told of the free memory, and what they were refused.

mod bloat;
mod earlier_call;
mod failures;
mod last_failures;
mod layout;
mod readings;
mod scene;

use crate::ledger::{Change, Ledger, Notice, View};
pub use failures::{Failure, Failures};
pub use layout::{EmptySegments, Layout, Pin};
pub use readings::{Complaint, Reading, Readings};
pub use scene::{Holding, Scene, Use};

#[derive(Default)]
pub struct Shortages {
    pub failures: Failures,
    pub readings: Readings,
    pub bloat: bloat::Bloat,
}

impl View for Shortages {
    #[inline(always)]
    fn block_changed(&mut self, ledger: &Ledger, change: &Change) {
        self.failures.block_changed(ledger, change);
        self.bloat.block_changed(ledger, change);
    }

    fn notice(&mut self, ledger: &Ledger, notice: &Notice) {
        self.failures.notice(ledger, notice);
        self.readings.notice(ledger, notice);
    }
}
