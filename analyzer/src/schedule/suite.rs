//! The tests that were collected, each with what the plan says of it. Tests are known by their places.

use foldhash::HashMap;

use super::groups::{self, Group};
use super::{Entry, Plan, Scope};

/// What a test is taken to last if the plan has none at all.
const GUESS: f64 = 1.0;

pub struct Suite<'a> {
    pub plan: &'a Plan,
    pub tests: Vec<Test<'a>>,
    pub(super) fixtures: Vec<Fixture<'a>>,
    pub(super) groups: Vec<Group>,
}

pub struct Test<'a> {
    pub id: &'a str,
    /// `None` if the plan does not know the test.
    pub entry: Option<&'a Entry>,
    pub(super) seconds: f64,
    /// Their places in the suite's `fixtures`.
    pub(super) fixtures: Vec<usize>,
}

pub struct Fixture<'a> {
    key: &'a str,
    pub entry: &'a Entry,
}

impl<'a> Suite<'a> {
    /// Tests that have the same one of `ties` must run on one worker. It may be empty.
    pub fn new(
        plan: &'a Plan,
        ids: impl IntoIterator<Item = &'a String>,
        ties: &[Option<String>],
    ) -> Self {
        let fixtures: Vec<_> =
            plan.fixtures.iter().map(|(key, entry)| Fixture { key, entry }).collect();
        let places: HashMap<_, _> = plan.fixtures.keys().zip(0..).collect();
        let entries: HashMap<_, _> = plan.tests.iter().collect();
        let all = plan.tests.values().map(|test| test.seconds).sum::<f64>();
        let mean = if plan.tests.is_empty() { GUESS } else { all / plan.tests.len() as f64 };
        let tests = ids.into_iter().map(|id| {
            let entry = entries.get(id).copied();
            let keys = entry.into_iter().flat_map(|entry| &entry.fixtures);
            let fixtures = keys.filter_map(|key| places.get(key).copied()).collect();
            Test { id, entry, seconds: entry.map_or(mean, |entry| entry.seconds), fixtures }
        });
        let tests: Vec<_> = tests.collect();
        Self { plan, groups: groups::of(&tests, &fixtures, ties), tests, fixtures }
    }

    /// All of the plan's tests.
    pub fn whole(plan: &'a Plan) -> Self {
        Self::new(plan, plan.tests.keys(), &[])
    }

    /// How long the tests take one after another, with each fixture set up once.
    pub fn serial_seconds(&self) -> f64 {
        self.seconds_of(&Vec::from_iter(0..self.tests.len())).iter().sum()
    }

    /// The time of those tests, and that of their fixtures.
    pub(super) fn seconds_of(&self, tests: &[usize]) -> [f64; 2] {
        let tests = tests.iter().map(|test| &self.tests[*test]);
        let mut fixtures: Vec<_> = tests.clone().flat_map(|test| &test.fixtures).collect();
        fixtures.sort_unstable();
        fixtures.dedup();
        [
            tests.map(|test| test.seconds).sum(),
            fixtures.into_iter().map(|at| self.fixtures[*at].entry.seconds).sum(),
        ]
    }
}

impl<'a> Test<'a> {
    pub(super) fn module(&self) -> &'a str {
        self.id.split_once("::").map_or(self.id, |(module, _)| module)
    }
}

impl Fixture<'_> {
    /// Such a fixture stays in its worker from one job to the next.
    pub fn is_sessions(&self) -> bool {
        self.entry.scope == Some(Scope::Session)
    }

    /// Whether pytest leaves it open when it goes on to that test.
    pub fn stays_for(&self, test: &Test) -> bool {
        self.key.rsplit_once("::").is_none_or(|(node, _)| {
            test.id.strip_prefix(node).is_some_and(|rest| rest.starts_with("::"))
        })
    }
}
