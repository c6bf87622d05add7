//! What each test of a suite needs. `docs/reference/plan-file.md` describes the fields for users.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::PerCard;
use crate::units::Bytes;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub worker: WorkerCosts,
    /// By `NODE::NAME` for a class's or a module's, and by name for a wider one.
    pub fixtures: BTreeMap<String, Entry>,
    pub tests: BTreeMap<String, Entry>,
}

/// What a pytest process costs apart from its tests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WorkerCosts {
    /// From its start to its first test.
    pub seconds: f64,
    pub context_mib: u32,
    /// What it takes before its first test, with the contexts of that time.
    #[serde(default, rename = "import_mib", skip_serializing_if = "PerCard::is_empty")]
    pub import: PerCard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Class,
    Module,
    Package,
    Session,
}

/// A test, or a fixture that is wider than a test.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    /// A test's without its wider fixtures'. A fixture's is its set-up and teardown.
    pub seconds: f64,
    /// The most that it has in use at once, with its child processes and their contexts.
    #[serde(default, rename = "peak_mib", skip_serializing_if = "PerCard::is_empty")]
    pub peak: PerCard,
    /// What its allocator caches beyond that, if the card has the room.
    #[serde(default, rename = "cache_mib", skip_serializing_if = "PerCard::is_empty")]
    pub cache: PerCard,
    /// The part of a fixture's peak that stays while its tests run.
    #[serde(default, rename = "kept_mib", skip_serializing_if = "PerCard::is_empty")]
    pub kept: PerCard,
    /// The cards on which it needs a context in pytest's own process.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub contexts: BTreeSet<u8>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sizes_itself: bool,
    /// It sets `CUDA_VISIBLE_DEVICES` for a child, so it cannot be moved to other cards.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub chooses_cards: bool,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub fixtures: BTreeSet<String>,
}

impl Entry {
    /// Takes the larger of each figure.
    pub fn merge(&mut self, other: Self) {
        self.scope = self.scope.or(other.scope);
        self.seconds = self.seconds.max(other.seconds);
        let with_cache = self.peak.plus(&self.cache).max(&other.peak.plus(&other.cache));
        self.peak = self.peak.max(&other.peak);
        self.cache = with_cache.minus(&self.peak);
        self.kept = self.kept.max(&other.kept);
        self.contexts.extend(other.contexts);
        self.sizes_itself |= other.sizes_itself;
        self.chooses_cards |= other.chooses_cards;
        self.fixtures.extend(other.fixtures);
    }

    /// The most that a test and its fixtures have in use at once.
    pub fn least_with<'a>(&self, fixtures: impl IntoIterator<Item = &'a Self>) -> PerCard {
        let (mut kept, mut passing) = (PerCard::default(), self.peak.clone());
        for fixture in fixtures {
            kept = kept.plus(&fixture.kept);
            passing = passing.max(&fixture.peak.minus(&fixture.kept));
        }
        kept.plus(&passing)
    }
}

impl WorkerCosts {
    pub fn context(&self) -> Bytes {
        Bytes(u64::from(self.context_mib) << 20)
    }
}

impl Plan {
    pub fn merge(&mut self, other: Self) {
        self.worker = WorkerCosts {
            seconds: self.worker.seconds.max(other.worker.seconds),
            context_mib: self.worker.context_mib.max(other.worker.context_mib),
            import: self.worker.import.max(&other.worker.import),
        };
        for (ours, theirs) in [(&mut self.fixtures, other.fixtures), (&mut self.tests, other.tests)]
        {
            if ours.is_empty() {
                *ours = theirs;
            } else {
                theirs.into_iter().for_each(|(key, it)| ours.entry(key).or_default().merge(it));
            }
        }
    }

    /// Adds the tests that only `older` has, with their fixtures.
    pub fn fill_from(&mut self, mut older: Self) {
        if self.tests.is_empty() {
            self.worker = older.worker;
        }
        for (id, test) in older.tests {
            if !self.tests.contains_key(&id) {
                for (key, fixture) in
                    test.fixtures.iter().flat_map(|it| older.fixtures.remove_entry(it))
                {
                    self.fixtures.entry(key).or_insert(fixture);
                }
                self.tests.insert(id, test);
            }
        }
    }

    pub fn fixtures_of<'a>(&'a self, test: &'a Entry) -> impl Iterator<Item = &'a Entry> + Clone {
        test.fixtures.iter().filter_map(|key| self.fixtures.get(key))
    }

    pub fn sizes_itself(&self, test: &Entry) -> bool {
        test.sizes_itself || self.fixtures_of(test).any(|fixture| fixture.sizes_itself)
    }

    /// What the test and its fixtures take of cards that have room to spare.
    pub fn need(&self, test: &Entry) -> PerCard {
        let least = test.least_with(self.fixtures_of(test)).plus(&test.cache);
        self.fixtures_of(test).fold(least, |sum, fixture| sum.plus(&fixture.cache))
    }

    /// The smallest cards on which one worker can run the test.
    pub fn smallest_cards(&self, test: &Entry) -> PerCard {
        let parts = || self.fixtures_of(test).chain([test]);
        let contexts = || parts().flat_map(|part| &part.contexts).map(|at| usize::from(*at));
        let cards = contexts().max().map_or(0, |last| last + 1);
        let context = |at| self.worker.context().0 * u64::from(contexts().any(|it| it == at));
        let own = self.worker.import.max(&(0..cards).map(context).map(Bytes).collect());
        test.least_with(self.fixtures_of(test)).plus(&own)
    }
}
