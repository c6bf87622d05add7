//! A job: tests that one worker runs in a row, and what they ask of each card.

use super::{Entry, PerCard, Suite};
pub use crate::run::Why;
use crate::units::Bytes;

/// Tests are handed to a worker about this many seconds' worth at a time.
pub const STEP_SECONDS: f64 = 0.5;

#[derive(Clone, Debug, Default)]
pub struct Job {
    pub steps: Vec<Step>,
    /// Without its session fixtures, which its worker may have already.
    pub seconds: f64,
    pub session_fixtures: Vec<usize>,
    pub wants: Vec<Want>,
    /// The card that must be its `cuda:0`.
    pub home: Option<usize>,
    pub why: Option<Why>,
}

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub tests: Vec<usize>,
    pub seconds: f64,
    /// The most that this step or a later one takes. A job that has begun never has to wait for room
    /// while it holds its fixtures, which could be for ever.
    pub need: PerCard,
    /// What the job's fixtures hold as the step begins.
    pub kept: PerCard,
}

#[derive(Clone, Copy, Debug)]
pub struct Want {
    pub ordinal: usize,
    /// What is enough on a card that runs nothing else, where caches give way.
    pub least: Bytes,
    pub needs_context: bool,
    pub is_alone: bool,
}

impl Job {
    /// Takes tests from the front of `rest`: all of them, unless their fixtures would add up to more
    /// than `largest_card`.
    pub fn take(suite: &Suite, rest: &mut &[usize], largest_card: Bytes) -> Self {
        let (mut job, mut open, mut least) = (Self::default(), Vec::new(), PerCard::default());
        let (nothing, mut parts) = (Entry::default(), Vec::new());
        let fixture = |at: &usize| suite.fixtures[*at].entry;
        while let Some((&index, later)) = rest.split_first() {
            let test = &suite.tests[index];
            open.retain(|at: &usize| suite.fixtures[*at].stays_for(test));
            let kept = |is_sessions: bool, among: &[usize]| {
                let wanted =
                    among.iter().filter(|at| suite.fixtures[**at].is_sessions() == is_sessions);
                wanted.fold(PerCard::default(), |sum, at| sum.plus(&fixture(at).kept))
            };
            let fresh =
                Vec::from_iter(test.fixtures.iter().copied().filter(|at| !open.contains(at)));
            let (entry, before) = (test.entry.unwrap_or(&nothing), kept(false, &open));
            let in_use = entry.least_with(fresh.iter().map(fixture)).plus(&before);
            if !job.steps.is_empty() && in_use.plus(&kept(true, &open)).largest() > largest_card {
                break;
            }
            let in_use = in_use.minus(&kept(true, &fresh));
            let need = fresh
                .iter()
                .fold(in_use.plus(&entry.cache), |sum, at| sum.plus(&fixture(at).cache));
            let mut seconds = test.seconds;
            for at in &fresh {
                match suite.fixtures[*at].is_sessions() {
                    true => job.session_fixtures.push(*at),
                    false => seconds += fixture(at).seconds,
                }
            }
            job.add(index, seconds, &need, before);
            job.why = job.why.or(test.entry.is_none().then_some(Why::Unknown));
            least = least.max(&in_use);
            parts.extend(fresh.iter().map(fixture).chain([entry]));
            open.extend(fresh);
            *rest = later;
        }
        for at in (1..job.steps.len()).rev() {
            job.steps[at - 1].need = job.steps[at - 1].need.max(&job.steps[at].need);
        }
        job.list_wants(&parts, &least);
        job
    }

    fn add(&mut self, test: usize, seconds: f64, need: &PerCard, kept: PerCard) {
        if self.steps.last().is_none_or(|step| step.seconds + seconds > STEP_SECONDS) {
            self.steps.push(Step { kept, ..Step::default() });
        }
        if let Some(step) = self.steps.last_mut() {
            step.tests.push(test);
            step.seconds += seconds;
            step.need = step.need.max(need);
        }
        self.seconds += seconds;
    }

    fn list_wants(&mut self, parts: &[&Entry], least: &PerCard) {
        for part in parts {
            let sized = (0..part.peak.len().max(part.cache.len()))
                .filter(|at| part.peak.on(*at) + part.cache.on(*at) > Bytes::ZERO);
            for ordinal in sized.chain(part.contexts.iter().map(|at| usize::from(*at))) {
                let want = self.want(ordinal);
                want.least = least.on(ordinal);
                want.needs_context |= part.contexts.iter().any(|at| usize::from(*at) == ordinal);
                want.is_alone |= part.sizes_itself;
            }
            self.home = self.home.or(part.chooses_cards.then_some(0));
            self.why = self.why.or(part.sizes_itself.then_some(Why::SizesItself));
        }
    }

    pub fn want(&mut self, ordinal: usize) -> &mut Want {
        let at = self.wants.partition_point(|want| want.ordinal < ordinal);
        if self.wants.get(at).is_none_or(|want| want.ordinal != ordinal) {
            let (least, needs_context, is_alone) = (Bytes::ZERO, false, false);
            self.wants.insert(at, Want { ordinal, least, needs_context, is_alone });
        }
        &mut self.wants[at]
    }

    /// It has each of those cards to itself.
    pub fn run_alone(&mut self, ordinals: impl IntoIterator<Item = usize>, why: Why) {
        ordinals.into_iter().for_each(|ordinal| self.want(ordinal).is_alone = true);
        self.why = Some(why);
    }

    pub fn ordinals(&self) -> Vec<usize> {
        self.wants.iter().map(|want| want.ordinal).collect()
    }

    /// It starts only once every other worker has left its cards, and takes whatever they have.
    pub fn takes_all(&self) -> bool {
        matches!(self.why, Some(Why::Starved | Why::NoRoom))
    }
}
