//! The leaks that a suite already had when it adopted gputrace.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::units::Bytes;

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    gputrace_baseline: u32,
    /// Sorted.
    leaks: Vec<Known>,
    #[serde(skip)]
    places: OnceLock<BTreeMap<Vec<String>, Listed>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Known {
    #[serde(flatten)]
    pub key: LeakKey,
    pub bytes: Bytes,
    /// `FILE:FUNCTION`, innermost first. An entry with no place excuses only its owner.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub place: Vec<String>,
    /// By its blocks' sizes and its holder, the leak is known again in another test.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub block_sizes: BTreeSet<Bytes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,
}

/// All the entries of one place.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listed {
    pub place: Vec<String>,
    pub bytes: Bytes,
    pub owners: BTreeMap<String, Bytes>,
    pub sizes: BTreeSet<Bytes>,
    /// `None` stands for entries whose holder is not known.
    pub holders: BTreeSet<Option<String>>,
    /// Its outermost function keeps the memory, so it is one place whichever functions call it.
    pub is_cache: bool,
}

/// Whether the holder is the `functools` cache of that `FILE:FUNCTION`.
pub fn is_cache_of(holder: Option<&str>, function: &str) -> bool {
    let name = function.rsplit(':').next().unwrap_or(function);
    holder.is_some_and(|holder| holder.contains(&format!(".{name}.<cache>")))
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
    /// Of entries with one key and place, the largest counts.
    pub fn new(mut leaks: Vec<Known>) -> Self {
        leaks.sort_by(|a, b| (&a.key, &a.place, b.bytes).cmp(&(&b.key, &b.place, a.bytes)));
        leaks.dedup_by(|later, first| later.key == first.key && later.place == first.place);
        Self { gputrace_baseline: VERSION, leaks, places: OnceLock::new() }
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

    /// What the entries with that key add up to.
    pub fn allowance(&self, key: &LeakKey) -> Option<Bytes> {
        let from = &self.leaks[self.leaks.partition_point(|known| known.key < *key)..];
        from.iter().take_while(|known| known.key == *key).map(|it| it.bytes).reduce(|a, b| a + b)
    }

    /// The entries for the place as `caller` reaches it, or else as any caller does, or else for a
    /// cache that it leads to.
    pub fn at(&self, place: &[String], caller: Option<&str>) -> Option<&Listed> {
        let places = self.places.get_or_init(|| {
            let mut places = BTreeMap::<_, Listed>::new();
            for known in self.leaks.iter().filter(|known| !known.place.is_empty()) {
                let listed = places.entry(known.place.clone()).or_default();
                listed.place.clone_from(&known.place);
                listed.bytes += known.bytes;
                *listed.owners.entry(known.key.owner.clone()).or_default() += known.bytes;
                listed.sizes.extend(&known.block_sizes);
                listed.holders.insert(known.holder.clone());
                let holder = known.holder.as_deref();
                listed.is_cache |= known.place.last().is_some_and(|it| is_cache_of(holder, it));
            }
            places
        });
        let caller = caller.filter(|_| !place.is_empty());
        let with_caller = caller.and_then(|it| places.get(&[place, &[it.to_owned()]].concat()));
        let mut inner = (1..place.len()).filter_map(|length| places.get(&place[..length]));
        with_caller.or_else(|| places.get(place)).or_else(|| inner.find(|listed| listed.is_cache))
    }

    pub fn leaks(&self) -> &[Known] {
        &self.leaks
    }
}
