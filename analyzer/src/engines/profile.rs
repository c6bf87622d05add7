//! An engine's life, replayed from its journal: what each part took, and what it saw as it started.

use std::ops::{Index, IndexMut};

use super::Part::{self, Communication, Graphs, Kv, Other, Transients, Weights};
use crate::ledger::StackRef;
use crate::ledger::engines::Step;
use crate::units::Bytes;

#[derive(Clone, Copy, Debug, Default)]
pub struct Parts([Bytes; Part::NAMED.len()]);

impl Index<Part> for Parts {
    type Output = Bytes;

    fn index(&self, part: Part) -> &Bytes {
        &self.0[part as usize]
    }
}

impl IndexMut<Part> for Parts {
    fn index_mut(&mut self, part: Part) -> &mut Bytes {
        &mut self.0[part as usize]
    }
}

impl Parts {
    pub fn sum(&self) -> Bytes {
        self.0.into_iter().sum()
    }

    /// What stays for the engine's life, apart from its pool and its graphs.
    fn resident(&self) -> Bytes {
        self[Weights] + self[Communication] + self[Other]
    }
}

/// The engine and the card at one reading of the free memory.
#[derive(Clone, Copy, Debug, Default)]
struct Moment {
    free: Bytes,
    unbooked: i64,
    held: Parts,
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub peaks: Parts,
    /// The last reading before the weights, and the last one between them and the pool.
    before_load: Option<Moment>,
    before_pool: Option<Moment>,
    /// What was resident as the pool was begun, or else at the end.
    resident: Bytes,
    /// The most that became resident after that.
    pub later: Bytes,
    /// What the driver took for itself as the graphs were captured.
    pub graph_overhead: Bytes,
    /// It has run a batch since it made its pool.
    pub has_served: bool,
    /// With no pool in sight, it took much that no rule matches, which may have been one.
    pub is_obscure: bool,
    /// It has taken much since it last read the free memory.
    pub has_gone_on: bool,
    held: Parts,
    last: Moment,
}

impl Profile {
    /// A process that runs one engine after another is described by the last.
    pub(super) fn of(steps: &[Step], total: Bytes, mut part: impl FnMut(StackRef) -> Part) -> Self {
        let (mut profile, much) = (Self::default(), Bytes(total.0 / 100));
        for step in steps {
            match *step {
                Step::Reading { free, unbooked, .. } => {
                    profile.read(Moment { free, unbooked, held: profile.held }, much)
                }
                Step::Change(stack, change) => profile.change(part(stack), change, much),
            }
        }
        profile
    }

    pub fn has_pool(&self) -> bool {
        self.peaks[Kv] != Bytes::ZERO
    }

    fn read(&mut self, now: Moment, much: Bytes) {
        let has_loaded = |before: Moment| {
            now.held[Weights] != Bytes::ZERO || now.held[Other] > before.held[Other] + much
        };
        if !self.has_pool() && !self.before_load.is_some_and(has_loaded) {
            (self.before_load, self.before_pool) = (Some(now), None);
        } else if !self.has_pool() && !self.is_obscure {
            self.before_pool = Some(now);
        } else if now.held[Graphs] > self.last.held[Graphs] {
            self.graph_overhead += growth(self.last, now);
        }
        (self.last, self.has_gone_on) = (now, false);
    }

    fn change(&mut self, part: Part, change: i64, much: Bytes) {
        let is_new_pool = change > 0 && self.held[Kv] == Bytes::ZERO;
        if is_new_pool && part == Weights && self.has_pool() {
            let (held, last) = (self.held, self.last);
            *self = Self { held, last, peaks: held, before_load: Some(last), ..Self::default() };
        }
        self.held[part] = self.held[part].moved(Bytes(change.unsigned_abs()), change > 0);
        self.peaks[part] = self.peaks[part].max(self.held[part]);
        self.has_gone_on |= self.held.sum() > self.last.held.sum() + much;
        if is_new_pool && part == Kv {
            (self.resident, self.later) = (self.held.resident(), Bytes::ZERO);
            (self.is_obscure, self.has_served) = (false, false);
        } else if self.has_pool() {
            self.later = self.later.max(self.held.resident() - self.resident);
            self.has_served |= part == Transients && change > 0;
        } else {
            let sized = self.before_pool.map(|moment| moment.held);
            self.is_obscure |= sized.is_some_and(|sized| self.held[Other] > sized[Other] + much);
            self.resident = sized.filter(|_| self.is_obscure).unwrap_or(self.held).resident();
        }
    }

    /// An engine may first read the free memory with its weights in place already.
    pub fn free_before_load(&self) -> Bytes {
        let Moment { free, held, .. } = self.before_load.unwrap_or_default();
        free + held.sum() - held[Communication] - held[Other]
    }

    /// What it had of its own at that point.
    fn held_before_load(&self) -> Bytes {
        let held = self.before_load.unwrap_or_default().held;
        held[Communication] + held[Other]
    }

    /// What others had of the card before it loaded. `overhead` is the most that the driver came to
    /// hold for it, of which the part that grew later was not there yet.
    pub fn already_taken(&self, total: Bytes, overhead: Option<Bytes>) -> Bytes {
        let before = self.before_load.unwrap_or_default();
        let context = overhead.unwrap_or_default() - growth(before, self.last);
        total - before.free - before.held.sum() - context
    }

    /// The weights, and all else that the card lost to it before its pool.
    pub fn loaded(&self) -> Bytes {
        let unbooked = self.before_load.zip(self.before_pool).map(|(from, to)| growth(from, to));
        self.resident - self.held_before_load() + unbooked.unwrap_or_default()
    }

    /// Whether it read the free memory again after it had loaded something.
    pub fn has_loaded(&self) -> bool {
        self.before_pool.is_some()
    }
}

/// How much more the card has in use that no allocation of the run accounts for.
fn growth(from: Moment, to: Moment) -> Bytes {
    Bytes(to.unbooked.saturating_sub(from.unbooked).max(0) as u64)
}
