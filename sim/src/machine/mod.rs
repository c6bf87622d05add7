//! The cards, as all processes share them through one folder.

mod account;
mod hold;
mod presence;
mod store;
mod tables;
mod usage;

pub use account::{Account, Charge};
pub use hold::Hold;
pub use tables::{Share, Tables};
pub use usage::{MAX_CARDS, Place, Usage};

use crate::card::Card;
use crate::config;
use std::io;
use std::path::{Path, PathBuf};
use store::{Locked, Store};

pub struct Machine {
    state_path: PathBuf,
    store: Store,
}

const STATE_FILE: &str = "sim.state";

impl Machine {
    /// `None` if neither the variables nor the folder give any card.
    pub fn from_environment() -> Result<Option<Self>, String> {
        let (capacities, folder) = (config::capacities()?, config::folder());
        if capacities.is_empty() && !folder.as_ref().is_ok_and(|it| it.join(STATE_FILE).exists()) {
            return Ok(None);
        }
        let folder = folder?;
        Self::open(&folder, &capacities).map(Some).map_err(|error| {
            let path = folder.join(STATE_FILE);
            format!(
                "cannot use {path:?}: {error}; set GPUTRACE_SIM_DIR to an empty, writable folder"
            )
        })
    }

    /// The first process in a folder decides its cards.
    pub fn open(folder: &Path, capacities: &[u64]) -> io::Result<Self> {
        let state_path = folder.join(STATE_FILE);
        if !state_path.exists() {
            Store::create(&state_path, capacities)?;
        }
        Ok(Self { store: Store::open(&state_path)?, state_path })
    }

    pub fn cards(&self) -> Vec<Card> {
        self.store.lock().cards().collect()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.state_path == other.state_path
    }

    /// The tables, less what has lost its last holder. Nothing runs at a death, so every reader of
    /// totals must come through here.
    pub fn swept(&self) -> Locked<'_> {
        let mut tables = self.store.lock();
        self.sweep_shares(&mut tables);
        if let Ok(file) = presence::open(&self.state_path) {
            let gone: Vec<_> =
                tables.slots().filter(|it| !presence::is_held(&file, it.0)).collect();
            gone.into_iter().for_each(|slot| tables.bury(slot));
        }
        tables.recount();
        tables
    }
}
