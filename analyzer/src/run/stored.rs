//! What launchers keep in a run's folder. The settings stay with it, so that it is judged alike
//! everywhere.

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::secrets::masked;
use crate::ledger::Ledger;
use crate::rules::Policies;
use crate::settings::Settings;

pub const PAGE: &str = "report.html";
/// Holds what the plugin last printed.
pub const PLUGIN_SUMMARY: &str = "summary.txt";
/// The folder of the simulated cards' state.
pub const SIMULATOR_STATE: &str = "simulator";

/// The settings of `gputrace run`, which hold for every runner that stores none of its own.
pub const RUN_SETTINGS: &str = "settings.json";

pub fn settings_of(runner: u32) -> String {
    format!("settings-{runner}.json")
}

/// Whether the file is the run's settings, or a runner's.
pub fn is_settings(name: &str) -> bool {
    let pid = name.strip_prefix("settings-").and_then(|rest| rest.strip_suffix(".json"));
    name == RUN_SETTINGS || pid.is_some_and(|pid| pid.parse::<u32>().is_ok())
}

/// Only its owner may read the file, and a kill in the middle leaves the earlier one.
pub fn store(directory: &Path, name: &str, contents: &[u8]) -> Result<()> {
    let path = directory.join(name);
    let write = || -> std::io::Result<()> {
        let file = tempfile::NamedTempFile::new_in(directory)?;
        file.as_file().write_all(contents)?;
        Ok(file.persist(&path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Only its owner may enter it.
pub fn make_folder(directory: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

/// They are a run's first file, so this makes its folder.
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
