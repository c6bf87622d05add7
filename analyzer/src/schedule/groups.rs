//! Which tests stay together.

use foldhash::HashMap;

use super::Suite;
use super::suite::{Fixture, Test};
use crate::units::Bytes;

/// A fixture that keeps this much is costly. A session's is set up only once in each worker.
const COSTLY: Bytes = Bytes(256 << 20);
const COSTLY_FOR_A_SESSION: Bytes = Bytes::GIB;
/// A fixture is also costly if setting it up again would add this share to its tests' time.
const COSTLY_SHARE: f64 = 0.05;
/// Below this, a fixture's time is noise.
const NOTICEABLE_SECONDS: f64 = 0.05;
/// A piece of a group lasts at least this long, and this many times as long as its fixtures take.
const SHORTEST_PIECE: f64 = 10.0;
const PIECE_TO_FIXTURES: f64 = 10.0;

pub struct Group {
    /// In the order of their collection.
    pub tests: Vec<usize>,
    /// The user has tied them, so they are never parted.
    pub is_tied: bool,
}

#[derive(PartialEq, Eq, Hash)]
enum Bond<'a> {
    Fixture(usize),
    Tie(&'a str),
    /// Nothing is known of the fixtures of new tests, so those of a module are taken to share some.
    Unknown(&'a str),
}

pub fn of(tests: &[Test], fixtures: &[Fixture], ties: &[Option<String>]) -> Vec<Group> {
    let mut users = vec![(0.0, 0.0); fixtures.len()];
    for test in tests {
        for &at in &test.fixtures {
            users[at] = (users[at].0 + 1.0, users[at].1 + test.seconds);
        }
    }
    let costly: Vec<_> =
        fixtures.iter().zip(users).map(|(it, users)| is_costly(it, users)).collect();
    let tie_of = |test: usize| ties.get(test).and_then(Option::as_deref);
    let (mut leaders, mut firsts) = (Vec::from_iter(0..tests.len()), HashMap::default());
    for (index, test) in tests.iter().enumerate() {
        let shared = test.fixtures.iter().filter(|at| costly[**at]).map(|at| Bond::Fixture(*at));
        let unknown = test.entry.is_none().then(|| Bond::Unknown(test.module()));
        for bond in shared.chain(tie_of(index).map(Bond::Tie)).chain(unknown) {
            let first = *firsts.entry(bond).or_insert(index);
            let (one, other) = (leader(&mut leaders, first), leader(&mut leaders, index));
            leaders[one.max(other)] = one.min(other);
        }
    }
    let (mut groups, mut places) = (Vec::new(), vec![0; tests.len()]);
    for index in 0..tests.len() {
        let first = leader(&mut leaders, index);
        if first == index {
            places[index] = groups.len();
            groups.push(Group { tests: Vec::new(), is_tied: false });
        }
        let group = &mut groups[places[first]];
        group.tests.push(index);
        group.is_tied |= tie_of(index).is_some();
    }
    groups
}

fn is_costly(fixture: &Fixture, (users, their_seconds): (f64, f64)) -> bool {
    let (bytes, between_set_ups) = match fixture.is_sessions() {
        true => (COSTLY_FOR_A_SESSION, their_seconds),
        false => (COSTLY, their_seconds / users),
    };
    fixture.entry.kept.sum() >= bytes
        || fixture.entry.seconds >= NOTICEABLE_SECONDS.max(between_set_ups * COSTLY_SHARE)
}

/// The first test of the set that this one has been joined to.
fn leader(leaders: &mut [usize], mut test: usize) -> usize {
    while leaders[test] != test {
        leaders[test] = leaders[leaders[test]];
        test = leaders[test];
    }
    test
}

impl Suite<'_> {
    /// The group whole, or in pieces of about `longest` seconds where each piece is worth a set-up
    /// of its own. Otherwise one fixture that every test uses would leave all but one worker idle.
    pub(super) fn pieces<'a>(&self, group: &'a Group, longest: f64) -> Vec<&'a [usize]> {
        if group.is_tied || group.tests.len() == 1 {
            return vec![&group.tests];
        }
        let [seconds, set_up] = self.seconds_of(&group.tests);
        let most = (seconds / SHORTEST_PIECE.max(set_up * PIECE_TO_FIXTURES)).floor();
        let each = seconds / (seconds / longest).ceil().min(most).max(1.0);
        let (mut pieces, mut start, mut sum) = (Vec::new(), 0, 0.0);
        for (at, test) in group.tests.iter().enumerate() {
            let length = self.tests[*test].seconds;
            if at > start && sum + length / 2.0 > each * (pieces.len() + 1) as f64 {
                pieces.push(&group.tests[std::mem::replace(&mut start, at)..at]);
            }
            sum += length;
        }
        pieces.push(&group.tests[start..]);
        pieces
    }
}
