//! The settings that stay in a run's folder, so that the run is judged alike everywhere.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};

use super::Settings;
use crate::ledger::{Ledger, Runner};
use crate::run::secrets::masked;
use crate::run::{RUN_SETTINGS, is_settings, make_folder, store};

/// The settings of a whole run, and those of each runner that stored its own.
#[derive(Default)]
pub struct Policies {
    pub default: Settings,
    pub named: BTreeMap<String, Settings>,
}

impl Policies {
    pub fn of(&self, runner: &Runner) -> &Settings {
        runner.settings.as_ref().and_then(|name| self.named.get(name)).unwrap_or(&self.default)
    }
}

/// The settings are a run's first file, so this makes the run's folder.
pub fn store_settings(directory: &Path, name: &str, settings: &Settings) -> Result<()> {
    make_folder(directory)?;
    store(directory, name, &serde_json::to_vec(settings)?)
}

pub fn load_policies(directory: &Path, ledger: &Ledger) -> Result<Policies> {
    let mut policies = Policies::default();
    for entry in std::fs::read_dir(directory)?.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if is_settings(&name) {
            let read = || -> Result<Settings> {
                Ok(serde_json::from_slice(&std::fs::read(entry.path())?)?)
            };
            let remedy = "remove it to judge the run by the settings here";
            let unreadable = || format!("cannot read {} ({remedy})", entry.path().display());
            policies.named.insert(name, read().with_context(unreadable)?);
        }
    }
    policies.default = match policies.named.get(RUN_SETTINGS).or(policies.named.values().next()) {
        Some(stored) => stored.clone(),
        None => {
            let first =
                ledger.processes.values().next().map(|process| process.start.variables.clone());
            Settings::load(&std::env::current_dir()?, &first.unwrap_or_default(), &[])?
        }
    };
    // They are matched with command lines that are masked, and the mask matches anything.
    for settings in policies.named.values_mut().chain([&mut policies.default]) {
        settings.shared.iter_mut().for_each(|pattern| *pattern = masked(pattern));
    }
    Ok(policies)
}
