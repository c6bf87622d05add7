//! The leaks that a suite already had when it adopted gputrace.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::units::Bytes;

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    gputrace_baseline: u32,
    /// Sorted.
    leaks: Vec<Known>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Known {
    #[serde(flatten)]
    pub key: LeakKey,
    pub bytes: Bytes,
}

/// It has no line number and no folder, so it survives edits and other checkouts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LeakKey {
    /// A test's id, or `fixture NAME`.
    pub owner: String,
    pub file: String,
    pub function: String,
}

impl Default for Baseline {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl Baseline {
    /// Of entries with one key, the largest counts.
    pub fn new(mut leaks: Vec<Known>) -> Self {
        leaks.sort_by(|a, b| a.key.cmp(&b.key).then(b.bytes.cmp(&a.bytes)));
        leaks.dedup_by(|later, first| later.key == first.key);
        Self { gputrace_baseline: VERSION, leaks }
    }

    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            gputrace_baseline: u32,
        }
        let text = super::read_text(path)
            .context("the baseline is missing; `gputrace baseline` writes one")?;
        let foreign =
            || format!("{} is not a baseline as `gputrace baseline` writes it", path.display());
        let Versioned { gputrace_baseline: found } =
            serde_json::from_str(&text).with_context(foreign)?;
        ensure!(
            found <= VERSION,
            "{} has baseline version {found}, and this gputrace reads up to version {VERSION}; upgrade gputrace",
            path.display()
        );
        Ok(Self::new(serde_json::from_str::<Self>(&text).with_context(foreign)?.leaks))
    }

    pub fn allowance(&self, key: &LeakKey) -> Option<Bytes> {
        let index = self.leaks.binary_search_by(|known| known.key.cmp(key)).ok()?;
        Some(self.leaks[index].bytes)
    }

    pub fn leaks(&self) -> &[Known] {
        &self.leaks
    }
}
