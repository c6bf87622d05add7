//! What a command is given as a run: a folder, or a packed file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use tempfile::TempDir;

use super::{Manifest, limit, read};
use crate::analysis::Analysis;
use crate::host::nvml;
use crate::report::Builder;
use crate::report::symbols::Symbols;
use crate::run::ensure_run;
use crate::views::Extra;

pub struct Source {
    given: PathBuf,
    pub(super) unpacked: Option<(TempDir, Manifest)>,
}

/// A run that has been read, with what stands for its machine.
pub struct Opened {
    pub(super) analysis: Analysis,
    pub(super) cards: Vec<gputrace_format::Card>,
    pub(super) symbols: Symbols,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let unpacked = if path.is_dir() || !path.exists() {
            ensure_run(path).map(|()| None)?
        } else {
            let shown = path.display();
            let file = std::fs::File::open(path).with_context(|| format!("cannot read {shown}"))?;
            let folder = private_folder().context("cannot make a folder to unpack into")?;
            let manifest = read::unpack(file, folder.path(), limit()?);
            Some((folder, manifest.map_err(|cause| anyhow!("{shown} {cause}"))?))
        };
        Ok(Self { given: path.to_owned(), unpacked })
    }

    pub(super) fn directory(&self) -> &Path {
        self.unpacked.as_ref().map_or(&self.given, |(folder, _)| folder.path())
    }

    /// One for each machine in it.
    pub fn read(self, extra: Extra) -> Result<Vec<Opened>> {
        let Some((folder, manifest)) = self.unpacked else {
            let open = |analysis: Analysis| {
                let is_numbered =
                    analysis.ledger.devices.values().all(|device| device.index.is_some());
                let cards = if is_numbered { Vec::new() } else { nvml::cards_here() };
                Opened { analysis, cards, symbols: Symbols::default() }
            };
            return Ok(Analysis::read_each(&self.given, None, extra)?
                .into_iter()
                .map(open)
                .collect());
        };
        let runs = Analysis::read_each(folder.path(), manifest.until, extra).map_err(|cause| {
            let (ours, theirs) = (folder.path().to_string_lossy(), self.given.to_string_lossy());
            anyhow!(format!("{cause:#}").replace(&*ours, &theirs))
        })?;
        let symbols = || Symbols::new(manifest.symbols.clone());
        let open =
            |analysis| Opened { analysis, cards: manifest.cards.clone(), symbols: symbols() };
        Ok(runs.into_iter().map(open).collect())
    }
}

impl Opened {
    pub fn build<T>(self, with: impl FnOnce(&Builder) -> T) -> T {
        let mut builder = Builder::new(&self.analysis, &self.cards);
        builder.symbols = self.symbols.into();
        with(&builder)
    }
}

fn private_folder() -> std::io::Result<TempDir> {
    let owners = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new().prefix("gputrace-").permissions(owners).tempdir()
}
