//! What launchers keep in a run's folder, beside the logs.

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};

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
