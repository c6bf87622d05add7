//! Keeps a program that runs out of memory in a loop from making a view repeat costly work.

use foldhash::HashMap;

use crate::ledger::{CallSite, FailedCall};

/// A failure that a retry undoes may come before the one that counts.
const FIRST_FEW: u8 = 4;
const MAX_CALL_SITES: usize = 2000;

#[derive(Default)]
pub struct Repeats(HashMap<CallSite, u8>);

impl Repeats {
    /// Whether the call ran out of memory, and is among the first few to do so at its site in its span.
    pub fn is_fresh_shortage(&mut self, failed: &FailedCall) -> bool {
        if !failed.is_shortage() || self.0.len() > MAX_CALL_SITES {
            return false;
        }
        let seen = self.0.entry(failed.call.call_site()).or_default();
        *seen = seen.saturating_add(1);
        *seen <= FIRST_FEW
    }
}
