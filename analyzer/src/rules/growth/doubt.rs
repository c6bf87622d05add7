//! Whether a group of rises is a leak. A false alarm costs more than a leak that is only listed.

use std::time::Duration;

use super::calls::{self, Within};
use super::group::Group;
use crate::ledger::{Ledger, Library, ProcessId};
use crate::run::How;
use crate::views::growth::{Moment, Occasion, Trends};

/// No model has this many layers.
const MORE_THAN_LAYERS: u64 = 200;
/// A rise that lasts this long was not simply a loop that fills a list.
const PACED: Duration = Duration::from_millis(500);
/// A steady rise adds half of its bytes in the later half of its work.
const SLOWING_SHARE: f64 = 0.39;
/// Words in the names of variables that hold a model.
const WEIGHTS: [&str; 7] =
    ["weights", "layers", "params", "parameters", "experts", "shards", "state_dict"];

/// Why a rise may be no leak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// The program let go of it before it ended.
    Released,
    /// Its holder has a limit that it has not reached.
    Bounded,
    /// One allocation of its whole size followed, as by `torch.cat`.
    Gathered,
    /// One block is replaced by a larger and larger one, as a KV cache is.
    Resized,
    /// It is a library's pool, which may only be caching.
    Pooled,
    Slowing,
    /// The process went on for long, with no allocation at all.
    Idle,
    /// Nothing shows that the program was repeating its work, and not setting up.
    Filling,
}

impl Doubt {
    /// Its name in the JSON report.
    pub fn name(self) -> &'static str {
        match self {
            Self::Released => "released",
            Self::Bounded => "bounded",
            Self::Gathered => "gathered",
            Self::Resized => "resized",
            Self::Pooled => "pooled",
            Self::Slowing => "slowing",
            Self::Idle => "idle",
            Self::Filling => "filling",
        }
    }
}

pub struct Scene<'a> {
    pub ledger: &'a Ledger,
    pub process: ProcessId,
    pub trends: &'a Trends,
    pub moment: &'a Moment,
    pub group: &'a Group<'a>,
    pub steps: u64,
    pub has_spans: bool,
    /// The failure at this moment ended the process, or failed its test.
    pub is_fatal: bool,
}

impl Scene<'_> {
    fn within(&self) -> Within {
        calls::within(self.ledger, self.process, self.group.largest().stack)
    }

    fn how(&self) -> Option<How> {
        self.group.hold.map(|hold| hold.how)
    }

    fn has_run_out(&self) -> bool {
        matches!(self.moment.occasion, Occasion::OutOfMemory(_))
    }

    /// Whether the steps are only a model's layers, as it is loaded or as it runs once.
    pub fn is_one_pass(&self) -> bool {
        let is_weights = self.group.hold.is_some_and(|hold| {
            let variable = hold.path.split('[').next().unwrap_or_default().rsplit('.').next();
            hold.how == How::Parameter || variable.is_some_and(|name| WEIGHTS.contains(&name))
        });
        match self.within() {
            Within::SetUp => !self.has_loop_around(),
            Within::Pass => self.steps < MORE_THAN_LAYERS && !self.has_loop_around(),
            Within::Request | Within::Other => is_weights,
        }
    }

    /// Whether code outside any pass or set-up allocated from the rise's start to its end.
    fn has_loop_around(&self) -> bool {
        let rise = self.group.largest();
        let (first, last) = (rise.first().clock.work, rise.last().clock.work);
        let quarter = (last - first) / 4;
        let throughout = self.trends.by_stack.iter().filter(|(_, trend)| {
            trend.made >= (self.steps / 2).clamp(3, 8)
                && trend.first_made <= first + quarter
                && trend.last_made >= last - quarter
        });
        let mut places = throughout.map(|(key, _)| calls::within(self.ledger, self.process, key.0));
        self.has_spans || places.any(|within| matches!(within, Within::Request | Within::Other))
    }

    pub fn doubt(&self) -> Option<Doubt> {
        let (group, rise) = (self.group, self.group.largest());
        let is_pool = match self.ledger.stacks[rise.stack].library {
            Some(Library::OpaquePool(_)) => true,
            // PyTorch keeps the pinned memory that it has had.
            _ => rise.device.is_none() && calls::is_in_pytorch(self.ledger, rise.stack),
        };
        let doubts = [
            (Doubt::Released, self.is_released()),
            (Doubt::Resized, !group.piles_up()),
            (Doubt::Bounded, self.how() == Some(How::Bounded) && !self.has_run_out()),
            (Doubt::Gathered, self.is_gathered()),
            (Doubt::Pooled, is_pool && !self.has_run_out()),
            (Doubt::Slowing, rise.later_share() < SLOWING_SHARE && !self.has_run_out()),
            (Doubt::Filling, !self.is_repeated_work()),
            (Doubt::Idle, self.is_idle()),
        ];
        doubts.into_iter().find(|(_, applies)| *applies).map(|(doubt, _)| doubt)
    }

    /// A failure's traceback may let go of everything on its way out.
    fn is_released(&self) -> bool {
        let rise = self.group.largest();
        let now = self.trends.by_stack.get(&(rise.stack, rise.device));
        let is_less = now.is_some_and(|now| now.bytes.0 < rise.bytes.0 / 10 * 9);
        // Nobody gathers graphs on purpose.
        let is_meant = self.how() != Some(How::Graph) || self.has_run_out();
        (rise.has_fallen || is_less) && !self.is_fatal && is_meant
    }

    fn is_gathered(&self) -> bool {
        let rise = self.group.largest();
        let mut later = self.trends.by_stack.values().map(|trend| trend.high);
        self.how() != Some(How::Graph)
            && later.any(|high| {
                high.clock.work > rise.last().clock.work
                    && high.allocations == 1
                    && (0.9..1.1).contains(&(high.bytes.0 as f64 / rise.bytes.0 as f64))
            })
    }

    fn frees_between_steps(&self) -> bool {
        let rise = self.group.largest();
        rise.last().clock.frees - rise.first().clock.frees >= self.steps / 2
    }

    fn duration(&self) -> Duration {
        let (first, last) = self.group.stretch();
        last.since(first)
    }

    fn since_last_step(&self) -> Duration {
        self.moment.time.since(self.group.stretch().1)
    }

    fn is_repeated_work(&self) -> bool {
        let is_lost = self.how() == Some(How::Unreferenced)
            && calls::is_straight_from_python(self.ledger, self.group.largest().stack);
        let is_paced = self.duration() >= PACED && self.since_last_step() < self.duration() / 2;
        let by_moment = match self.moment.occasion {
            Occasion::End => is_paced,
            Occasion::OutOfMemory(_) => self.is_fatal && self.steps >= MORE_THAN_LAYERS,
            Occasion::TestEnd(_) => true,
        };
        by_moment
            || is_lost
            || self.has_spans
            || self.frees_between_steps()
            || self.how() == Some(How::Graph)
            || self.within() == Within::Request
    }

    /// Kernels and cache hits make no record. A server whose requests do allocate is only waiting.
    fn is_idle(&self) -> bool {
        let patience = match (self.frees_between_steps(), self.within()) {
            (true, Within::Request) => return false,
            _ if self.has_spans || self.how() == Some(How::Graph) => return false,
            (true, _) => (self.duration() * 10).max(Duration::from_secs(30)),
            (false, _) => (self.duration() * 2).max(Duration::from_secs(2)),
        };
        self.moment.occasion == Occasion::End && self.since_last_step() > patience
    }
}
