//! The pages of docs/reasons, and the kinds and reasons that their index lists.

use std::collections::BTreeSet;
use std::sync::LazyLock;

macro_rules! page {
    ($name:literal) => {
        include_str!(concat!("../../../../docs/reasons/", $name, ".md"))
    };
}

macro_rules! pages {
    ($($name:literal)*) => { &[$(($name, page!($name))),*] };
}

const PAGES: &[(&str, &str)] = pages! {
    "arena" "context-pile" "fixture" "fragmentation" "fragmented" "freed-meanwhile" "garbage"
    "growing" "growth" "idle-cache" "late" "leak" "limit" "orphan" "outlived-run"
    "outlived-scope" "over-limit" "overgrown" "parallel" "parent-gone" "rising" "setting"
    "sibling" "tenant" "too-much" "traceback" "undecided" "unexamined" "unseen" "untraced" "wrong-card"
};

pub static KINDS: LazyLock<Vec<Kind>> =
    LazyLock::new(|| page!("README").split("\n## ").skip(1).filter_map(Kind::read).collect());

pub struct Kind {
    pub name: &'static str,
    pub subject: &'static str,
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub name: &'static str,
    pub effect: Effect,
    pub meaning: &'static str,
    pub page: Option<&'static str>,
}

/// What a finding does to the verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Fails,
    FailsIfFatal,
    Incomplete,
    None,
}

/// Those of the kinds and of the reasons.
pub fn names() -> BTreeSet<&'static str> {
    let reasons = KINDS.iter().flat_map(|kind| &kind.entries).map(|entry| entry.name);
    reasons.chain(KINDS.iter().map(|kind| kind.name)).collect()
}

impl Kind {
    /// From a section with the heading `name: subject`, and a table.
    fn read(section: &'static str) -> Option<Self> {
        let (name, subject) = section.lines().next()?.split_once(": ")?;
        Some(Self { name, subject, entries: section.lines().filter_map(Entry::read).collect() })
    }
}

impl Entry {
    fn read(row: &'static str) -> Option<Self> {
        let mut cells = row.strip_prefix('|')?.split('|').map(str::trim);
        let (label, effect, meaning) = (cells.next()?, cells.next()?, cells.next()?);
        let name = label.split('`').nth(1)?;
        let effect = match effect {
            "yes" => Effect::Fails,
            "if fatal" => Effect::FailsIfFatal,
            "incomplete" => Effect::Incomplete,
            "no" => Effect::None,
            _ => return None,
        };
        // A name can be in two kinds, and the page is the one's that links to it.
        let page = PAGES.iter().find(|(page, _)| *page == name && label.starts_with('['));
        Some(Self { name, effect, meaning, page: page.map(|(_, text)| *text) })
    }
}
