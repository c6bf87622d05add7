//! Counts one log's calls, so that those that are left out can be told as numbers.

use foldhash::HashMap;
use gputrace_format::past::{Call, Skipped};
use gputrace_format::{Memory, OUT_OF_MEMORY, Observation, Origin, Record, StackId};

use super::candidates::Number;
use super::instants::{Instant, Peak};

#[derive(Default)]
pub struct Counts {
    pub totals: Skipped,
    sites: HashMap<(Call, StackId), Site>,
}

#[derive(Default)]
struct Site {
    count: u64,
    thread: u32,
    first: Option<Instant>,
    /// The largest allocation, or the latest of other calls.
    notable: Peak,
}

/// The call that a record tells of, and how notable it is among those of its stack.
fn call_of(memory: &Memory, number: Number) -> Option<(Call, Origin, u64)> {
    Some(match *memory {
        Memory::Allocate { bytes, place, origin, .. } => (Call::Allocation(place), origin, bytes),
        Memory::Tensor { bytes, device, origin, .. } => (Call::Tensor(device), origin, bytes),
        Memory::Info { place, origin, .. } => (Call::Info(place), origin, number),
        Memory::Overhead { cause, place, origin } => (Call::Overhead(cause, place), origin, number),
        Memory::Failed { ref call, result, place, origin, .. } => {
            (Call::Failed { call: call.clone(), result, place }, origin, number)
        }
        _ => return None,
    })
}

/// What the program was told of the free memory makes sense only beside all that it held.
pub fn needs_instant(call: &Call) -> bool {
    matches!(call, Call::Info(_) | Call::Failed { result: OUT_OF_MEMORY, .. })
}

impl Counts {
    /// Says whether the record is its stack's first that needs an instant.
    #[inline]
    pub fn note(&mut self, record: &Record, now: Instant) -> bool {
        let Record::Memory(memory) = record else {
            let is_sample = matches!(record, Record::Observation(Observation::Sample { .. }));
            self.totals.samples += u64::from(is_sample);
            return false;
        };
        match *memory {
            Memory::Allocate { .. } | Memory::Tensor { .. } => self.totals.allocations += 1,
            Memory::Release { .. } | Memory::TensorEnd { .. } => self.totals.frees += 1,
            Memory::Folded { count, device, origin } => {
                self.skip(&Skipped { allocations: count, frees: count, ..Skipped::default() });
                self.omit(Call::Tensor(device), origin, count);
            }
            _ => {}
        }
        let Some((call, origin, figure)) = call_of(memory, now.number) else { return false };
        let needs_instant = needs_instant(&call);
        let site = self.omit(call, origin, 1);
        site.notable.raise(figure, now);
        *site.first.get_or_insert(now) == now && needs_instant
    }

    pub fn skip(&mut self, skipped: &Skipped) {
        self.totals = combine(self.totals, *skipped, u64::saturating_add);
    }

    /// Counts calls of which there is no record.
    pub fn add_omitted(&mut self, call: Call, origin: Origin, count: u64) {
        self.omit(call, origin, count);
    }

    fn omit(&mut self, call: Call, Origin { thread, stack }: Origin, count: u64) -> &mut Site {
        let site = self.sites.entry((call, stack)).or_insert(Site { thread, ..Site::default() });
        site.count = site.count.saturating_add(count);
        site
    }

    /// Each stack's first and most notable call, and whether it needs an instant.
    pub fn examples(&self) -> impl Iterator<Item = (Instant, bool)> {
        self.sites.iter().flat_map(|((call, _), site)| {
            let examples = site.first.into_iter().chain(site.notable.instant());
            examples.map(|example| (example, needs_instant(call)))
        })
    }

    /// The calls that `kept` lacks, in the order in which their stacks were first met.
    pub fn beyond(&self, kept: &Self) -> Vec<(Call, Origin, u64)> {
        let mut sites: Vec<_> = self.sites.iter().collect();
        sites.sort_by_key(|(_, site)| site.first);
        let omitted = sites.into_iter().filter_map(|(key @ (call, stack), site)| {
            let count = site.count.saturating_sub(kept.sites.get(key).map_or(0, |kept| kept.count));
            (count != 0)
                .then(|| (call.clone(), Origin { thread: site.thread, stack: *stack }, count))
        });
        omitted.collect()
    }
}

pub fn combine(one: Skipped, other: Skipped, by: fn(u64, u64) -> u64) -> Skipped {
    Skipped {
        allocations: by(one.allocations, other.allocations),
        frees: by(one.frees, other.frees),
        spans: by(one.spans, other.spans),
        samples: by(one.samples, other.samples),
    }
}
