//! What each process held as it ended, if that was after the end of its run.

use std::collections::BTreeMap;

use crate::ledger::{Holdings, Ledger, Notice, ProcessId, View};

#[derive(Default)]
pub struct Outlivers {
    pub last_holdings: BTreeMap<ProcessId, Holdings>,
}

impl View for Outlivers {
    fn notice(&mut self, ledger: &Ledger, notice: &Notice) {
        if let Notice::ProcessEnding(id) = *notice
            && ledger.processes[id].parentage.run_ended.is_some()
        {
            self.last_holdings.extend(ledger.holdings(|holder| holder == id));
        }
    }
}
