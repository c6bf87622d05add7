//! Puts together the rises that one mistake causes. One `history.append(loss)` keeps what several
//! lines allocate.

use std::cmp::Reverse;

use gputrace_format::Time;

use super::rise::{Rise, interpolate};
use crate::run::How;
use crate::units::Bytes;
use crate::views::holders::{Hold, Part, Search};

const CURVE_POINTS: u64 = 64;

/// Rises on one device that have one holder, or that rose together and have no other.
pub struct Group<'a> {
    /// The largest first.
    pub rises: Vec<Rise>,
    /// What keeps most of it.
    pub hold: Option<&'a Hold>,
    search: Option<&'a Search>,
}

fn bytes_of(rise: &Rise, hold: &Hold) -> Bytes {
    let parts = hold.parts.iter().filter(|it| (it.stack, it.device) == (rise.stack, rise.device));
    parts.map(|part| part.bytes).sum()
}

/// What keeps most of the rise, by the first of the searches that looked for it.
fn hold_of<'a>(rise: &Rise, searches: &[&'a Search]) -> Option<(&'a Search, &'a Hold)> {
    searches.iter().filter(|search| search.time >= rise.first().time).find_map(|search| {
        let holds = search.holds.iter().map(|hold| (bytes_of(rise, hold), hold));
        let found = holds.filter(|(bytes, _)| *bytes > Bytes::ZERO);
        found.max_by_key(|(bytes, _)| *bytes).map(|(_, hold)| (*search, hold))
    })
}

pub fn of<'a>(rises: Vec<Rise>, searches: &[&'a Search]) -> Vec<Group<'a>> {
    let named = |hold: Option<&'a Hold>| hold.filter(|hold| hold.how != How::Unreferenced);
    let mut held: Vec<_> =
        rises.into_iter().map(|it| (hold_of(&it, searches).unzip(), it)).collect();
    held.sort_by_key(|((_, hold), rise)| (named(*hold).is_none(), Reverse(rise.bytes)));
    let mut groups: Vec<Group> = Vec::new();
    for ((search, hold), rise) in held {
        let is_alike = |group: &&mut Group<'a>| {
            let head = &group.rises[0];
            let is_one_cause = match (named(group.hold), named(hold)) {
                (Some(one), Some(other)) => variable(&one.path) == variable(&other.path),
                _ => head.are_tensors == rise.are_tensors && head.is_in_step_with(&rise),
            };
            is_one_cause && (head.device, head.has_fallen) == (rise.device, rise.has_fallen)
        };
        match groups.iter_mut().find(is_alike) {
            Some(group) => group.rises.push(rise),
            None => groups.push(Group { rises: vec![rise], search, hold }),
        }
    }
    for group in &mut groups {
        group.rises.sort_by_key(|rise| Reverse(rise.bytes));
    }
    groups
}

/// The expression as far as the collection that grows.
fn variable(path: &str) -> &str {
    path.split_once("[*]").map_or(path, |(collection, _)| collection)
}

impl Group<'_> {
    pub fn largest(&self) -> &Rise {
        &self.rises[0]
    }

    pub fn bytes(&self) -> Bytes {
        self.rises.iter().map(|rise| rise.bytes).sum()
    }

    /// The largest first. The blocks of a step that was under way have holders of their own, which
    /// are left out.
    pub fn holds(&self) -> Vec<Hold> {
        let is_ours = |part: &Part| {
            self.rises.iter().any(|rise| (rise.stack, rise.device) == (part.stack, part.device))
        };
        let all = self.search.into_iter().flat_map(|search| &search.holds);
        let mut holds: Vec<_> = all.map(|hold| hold.only(is_ours)).collect();
        holds.sort_by_key(|hold| Reverse(hold.bytes()));
        let least = holds.first().map_or(0, |largest| largest.bytes().0 / 4);
        holds.retain(|hold| hold.bytes().0 > least);
        holds
    }

    /// Whether there are more and more blocks, and not one that is replaced by a larger.
    pub fn piles_up(&self) -> bool {
        self.largest().added() * 2 >= self.largest().count()
    }

    /// In how many spans it rose.
    pub fn spans(&self) -> u64 {
        let spans = |rise: &Rise| rise.last().spans + 1 - rise.first().spans.max(1);
        self.rises.iter().map(spans).max().unwrap_or(0)
    }

    /// A step adds at least one block at each of the stacks. One of them may be a few short, since a
    /// line's first calls can take another way through native code.
    pub fn repetitions(&self) -> u64 {
        let of = |rise: &Rise| if self.piles_up() { rise.added() } else { rise.count() };
        let in_step = self.rises.iter().filter(|rise| {
            rise.is_in_step_with(self.largest()) && (rise.added() * 2 >= rise.count())
        });
        let mut counts = in_step.map(of);
        let fewest = counts.clone().min().unwrap_or(self.largest().count());
        counts.find(|count| *count < fewest + fewest / 2).unwrap_or(fewest)
    }

    pub fn bytes_per_step(&self, steps: u64) -> Bytes {
        let of = |rise: &Rise| {
            let blocks = if self.piles_up() { rise.added() } else { rise.count() } as f64;
            // The last step may have been cut short.
            let (exact, whole) = (blocks / steps as f64, (blocks / steps as f64).round());
            let in_a_step = if (exact - whole).abs() <= 0.15 * whole { whole } else { exact };
            Bytes((rise.grown().0 as f64 / (blocks - 1.0).max(1.0) * in_a_step) as u64)
        };
        self.rises.iter().map(of).sum()
    }

    /// That of the later half of each rise, since a program's first steps are its slowest.
    pub fn bytes_per_second(&self) -> f64 {
        let of = |rise: &Rise| {
            let (middle, last) = (rise.highs[(rise.highs.len() - 1) / 2], rise.last());
            let seconds = last.time.since(middle.time).as_secs_f64();
            (last.bytes - middle.bytes).0 as f64 / seconds.max(1e-6)
        };
        self.rises.iter().map(of).sum()
    }

    pub fn stretch(&self) -> (Time, Time) {
        let first = self.rises.iter().map(|rise| rise.first().time).min();
        let last = self.rises.iter().map(|rise| rise.last().time).max();
        (first.unwrap_or_default(), last.unwrap_or_default())
    }

    /// The sum of the rises, at evenly spaced times.
    pub fn curve(&self) -> Vec<(Time, Bytes)> {
        let (first, last) = self.stretch();
        let length = u128::from(last.0 - first.0);
        let point = |index: u64| {
            let offset = (length * u128::from(index) / u128::from(CURVE_POINTS - 1)) as u64;
            let height = |rise: &Rise| {
                let highs = rise.highs.iter();
                let points = highs.map(|it| ((it.time.0 - first.0) as f64, it.bytes.0 as f64));
                Bytes(interpolate(points, offset as f64) as u64)
            };
            (Time(first.0 + offset), self.rises.iter().map(height).sum())
        };
        (0..CURVE_POINTS).map(point).collect()
    }
}
