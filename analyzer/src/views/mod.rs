//! What is worked out from the records beside the ledger. The ledger tells each view of every change
//! of a block, and no view knows another.
//!
//! To add a view, implement [`View`] in a file of its own, and add a line to the list below.

pub mod calls;
pub mod command;
pub mod fragments;
pub mod growth;
pub mod holders;
pub mod journals;
pub mod kv_caches;
pub mod launches;
pub mod needs;
pub mod outlivers;
pub mod peaks;
pub mod private_pools;
mod repeats;
pub mod samples;
pub mod shortages;
pub mod snapshots;
pub mod timeline;

use crate::ledger::{Change, Ledger, Notice, View};

macro_rules! views {
    ($($(#[$doc:meta])* $name:ident: $view:ty,)*) => {
        #[derive(Default)]
        pub struct Views {
            $($(#[$doc])* pub $name: $view,)*
        }

        impl View for Views {
            #[inline(always)]
            fn block_changed(&mut self, ledger: &Ledger, change: &Change) {
                $(self.$name.block_changed(ledger, change);)*
            }

            fn notice(&mut self, ledger: &Ledger, notice: &Notice) {
                $(self.$name.notice(ledger, notice);)*
            }
        }
    };
}

views! {
    calls: calls::Calls,
    command: command::Command,
    fragments: fragments::Fragments,
    growth: growth::Growth,
    holders: holders::Holders,
    journals: journals::Journals,
    kv_caches: kv_caches::KvCaches,
    launches: launches::Launches,
    needs: needs::Needs,
    outlivers: outlivers::Outlivers,
    peaks: peaks::Peaks,
    private_pools: private_pools::PrivatePools,
    samples: samples::Samples,
    shortages: shortages::Shortages,
    /// No rule reads these two, so they are built only for the formats that show them.
    snapshots: Option<snapshots::Snapshots>,
    timeline: Option<timeline::Timeline>,
}

/// The view that a command needs beyond those that the rules read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extra {
    Nothing,
    Needs,
    Snapshots,
    Timeline,
}

impl Views {
    pub fn with(extra: Extra) -> Self {
        Self {
            needs: needs::Needs::new(extra == Extra::Needs),
            snapshots: (extra == Extra::Snapshots).then(Default::default),
            timeline: (extra == Extra::Timeline).then(Default::default),
            ..Self::default()
        }
    }
}
