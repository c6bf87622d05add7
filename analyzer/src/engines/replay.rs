//! From a process's journal to a profile of each engine that it ran.

use std::collections::BTreeMap;

use super::pattern::Rows;
use super::profile::Profile;
use super::stage::{self, Stage};
use super::table::Table;
use super::{Part, Rule};
use crate::ledger::{StackRef, Stacks};
use crate::units::Bytes;
use crate::views::journals::{Journal, Source, Step};

/// What the tables say of one stack.
#[derive(Clone, Copy)]
pub(super) struct Meaning {
    pub part: Part,
    pub stage: Option<Stage>,
}

pub(super) struct Replayer<'a> {
    stacks: &'a Stacks,
    pub table: Table,
    meanings: BTreeMap<StackRef, Meaning>,
    stages: Rows<Option<Stage>>,
}

impl<'a> Replayer<'a> {
    pub fn new(stacks: &'a Stacks, rules: &[Rule]) -> Self {
        Self { stacks, table: Table::new(rules), meanings: BTreeMap::new(), stages: stage::rows() }
    }

    pub fn meaning(&mut self, stack: StackRef) -> Meaning {
        *self.meanings.entry(stack).or_insert_with(|| Meaning {
            part: self.table.parts.at(self.stacks, stack).unwrap_or(Part::Other),
            stage: self.stages.at(self.stacks, stack).flatten(),
        })
    }

    /// For each engine after the first, how many readings came before its own first one.
    fn starts(&mut self, journal: &Journal) -> Vec<usize> {
        let stacks = journal.steps().filter_map(|step| match step {
            Step::Reading(reading) => Some(reading.stack),
            _ => None,
        });
        let stages = stacks.map(|stack| self.meaning(stack).stage).enumerate();
        let starts = stages.filter(|(before, stage)| *before > 0 && *stage == Some(Stage::Start));
        starts.map(|(before, _)| before).collect()
    }

    /// Which of the process's engines made a block, and what for.
    fn maker(&mut self, starts: &[usize], source: Source) -> (usize, Meaning) {
        let meaning = self.meaning(source.stack);
        // A worker makes its communicator just before its first reading.
        let made = source.readings + usize::from(meaning.stage == Some(Stage::Start));
        (starts.partition_point(|before| *before < made), meaning)
    }

    /// In the order of their starts. A block's end counts for the engine that made the block.
    pub fn profiles(&mut self, journal: &Journal, total: Bytes) -> Vec<Profile> {
        let starts = self.starts(journal);
        let mut profiles = vec![Profile::new(total); starts.len() + 1];
        let (mut readings, mut current) = (0, 0);
        for step in journal.steps() {
            match step {
                Step::Reading(reading) => {
                    profiles[current].pass(&reading.before);
                    if starts.get(current) == Some(&readings) {
                        profiles[..=current].iter_mut().for_each(|one| one.meet_next(reading.at));
                        current += 1;
                    }
                    readings += 1;
                    let profile = &mut profiles[current];
                    profile.family =
                        self.table.engines.at(self.stacks, reading.stack).or(profile.family);
                    profile.read(&reading, self.meaning(reading.stack).stage);
                }
                Step::Change(source, change) => {
                    let (maker, meaning) = self.maker(&starts, source);
                    profiles[maker].change(meaning, change);
                }
                Step::Use(source, change) => {
                    let (maker, meaning) = self.maker(&starts, source);
                    profiles[maker].change_use(meaning, change);
                }
            }
        }
        profiles[current].pass(&journal.since_reading);
        profiles.iter_mut().for_each(Profile::note_pool_use);
        profiles
    }
}
