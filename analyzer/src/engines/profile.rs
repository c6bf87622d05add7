//! One engine's life: what each part took, and what the engine saw as it started.

use std::collections::BTreeMap;

use gputrace_format::Time;

use super::Family;
use super::Part::{Buffers, Graphs, Kv, Other, Transients, Weights};
use super::parts::Parts;
use super::replay::Meaning;
use super::stage::Stage;
use crate::ledger::{SpanId, StackRef};
use crate::units::Bytes;
use crate::views::journals::{Interval, Reading, Return, Use};

/// The engine and the card at one reading of the free memory.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moment {
    pub stack: StackRef,
    pub stage: Option<Stage>,
    pub free: Bytes,
    unbooked: i64,
    pub held: Parts,
    /// What is in use of that: PyTorch's tensors, and others' allocations.
    used: Parts,
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// By the stacks of its readings.
    pub(super) family: Option<Family>,
    /// The time of its first reading, and the test or fixture that was running then.
    pub began: Time,
    pub span: Option<SpanId>,
    /// When the process started another engine, and when it did so with this one's weights gone.
    pub followed: Option<Time>,
    pub stopped: Option<Time>,
    pub peaks: Parts,
    pub least_free: Option<Bytes>,
    /// The last reading before the weights, and the last one between them and the pool.
    pub(super) before_load: Option<Moment>,
    pub(super) before_pool: Option<Moment>,
    /// What other processes gave back to the card between those two.
    pub(super) returns: BTreeMap<Return, Bytes>,
    /// What was resident as the pool was begun, or else at the end.
    resident: Bytes,
    /// The most that became resident after that.
    pub(super) later: Bytes,
    /// What the driver took for itself as the graphs were captured.
    pub(super) graph_overhead: Bytes,
    /// With vLLM's extensible cache, the size of one step, which is zero until the first is mapped.
    pub(super) extensible_step: Option<Bytes>,
    /// The most that its tensors rose above their resting level while it measured itself.
    pub(super) measured_transients: Option<Bytes>,
    /// What PyTorch has reserved for vLLM's trial batches: now, and at the most.
    trial: (Bytes, Bytes),
    /// The pool has its final size. vLLM's extensible cache has blocks long before that.
    has_pool: bool,
    /// It has run a batch since it made its pool.
    pub(super) has_served: bool,
    /// With no pool in sight, it took much that no rule matches, which may have been one.
    pub(super) is_obscure: bool,
    /// It has taken more since it last read the free memory.
    pub(super) has_gone_on: bool,
    pub(super) last: Moment,
    held: Parts,
    used: Parts,
    kv_tensors: i64,
    /// What was in use of the pool when it was last seen whole, and in how many tensors.
    whole_pool: Option<(Bytes, i64)>,
    /// The peak of its tensors since it last sized its pool, if it has.
    most_tensors: Option<Bytes>,
    much: Bytes,
}

impl Profile {
    pub(super) fn new(total: Bytes) -> Self {
        Self { much: Bytes(total.0 / 100), ..Self::default() }
    }

    pub fn has_pool(&self) -> bool {
        self.has_pool
    }

    pub(super) fn pass(&mut self, interval: &Interval) {
        self.least_free = self.least_free.into_iter().chain(interval.least_free).min();
        self.most_tensors = self.most_tensors.map(|most| most.max(interval.most_tensors));
        if self.before_load.is_some() && !self.has_pool {
            for (source, bytes) in &interval.returns {
                *self.returns.entry(*source).or_default() += *bytes;
            }
        }
    }

    pub(super) fn meet_next(&mut self, at: Time) {
        self.followed.get_or_insert(at);
        self.note_pool_use();
        if self.held[Kv] == Bytes::ZERO {
            self.stopped.get_or_insert(at);
        }
    }

    pub(super) fn read(&mut self, reading: &Reading, stage: Option<Stage>) {
        let Reading { at, span, stack, free, unbooked, tensors, .. } = *reading;
        self.note_pool_use();
        match stage {
            Some(Stage::Aside) => return,
            Some(Stage::ExtensibleStart) if self.before_pool.is_none() && !self.has_pool => {
                self.extensible_step = Some(Bytes::ZERO)
            }
            Some(Stage::Sizing | Stage::FinalSizing) if tensors != Bytes::ZERO => {
                let rise = self.most_tensors.replace(tensors).map(|most| most - tensors);
                self.measured_transients = self.measured_transients.max(rise);
            }
            _ => {}
        }
        if self.before_load.is_none() {
            (self.began, self.span) = (at, span);
        }
        let now = Moment { stack, stage, free, unbooked, held: self.held, used: self.used };
        let has_loaded = |before: Moment| {
            now.held[Weights] != Bytes::ZERO || now.held[Other] > before.held[Other] + self.much
        };
        if !self.has_pool && !self.before_load.is_some_and(has_loaded) {
            (self.before_load, self.before_pool) = (Some(now), None);
            self.returns.clear();
        } else if !self.has_pool && !self.is_obscure {
            (self.before_pool, self.resident) = (Some(now), self.held.resident());
            // The blocks that vLLM mapped for its warm-up are no measure of its pool.
            self.peaks[Kv] = self.held[Kv];
        } else if now.held[Graphs] > self.last.held[Graphs] {
            self.graph_overhead += growth(self.last, now);
        }
        (self.last, self.has_gone_on) = (now, false);
    }

    pub(super) fn change(&mut self, Meaning { part, stage }: Meaning, change: i64) {
        if stage == Some(Stage::Aside) {
            return;
        }
        let is_taking = change > 0;
        let is_first_of_pool = is_taking && self.held[Kv] == Bytes::ZERO;
        if is_first_of_pool && part == Weights && self.has_pool && self.is_unstaged() {
            self.start_again();
        }
        self.held.change(part, change);
        // A shrinking cache is unmapped whole, and mapped again at its final size.
        if stage == Some(Stage::FinalCommit) && part == Kv && is_taking && !self.has_pool {
            self.peaks[Kv] = Bytes::ZERO;
        }
        self.peaks[part] = self.peaks[part].max(self.held[part]);
        self.whole_pool.take_if(|_| part == Kv && is_taking);
        let noise = if self.last.stage.is_some() { Bytes::ZERO } else { self.much };
        self.has_gone_on |= self.held.sum() > self.last.held.sum() + noise;
        match (stage, part) {
            (Some(Stage::Trial), Transients) => {
                let now = self.trial.0.moved(Bytes(change.unsigned_abs()), is_taking);
                self.trial = (now, self.trial.1.max(now));
            }
            (Some(Stage::FirstCommit), Kv) if is_taking => {
                self.extensible_step = Some(self.held[Kv])
            }
            // vLLM falls back to the fixed cache where the driver lacks what the other one needs.
            (_, Kv) if self.extensible_step == Some(Bytes::ZERO) => self.extensible_step = None,
            _ => {}
        }
        let begins_pool = match self.extensible_step {
            None => is_first_of_pool && part == Kv,
            Some(_) => is_taking && !self.has_pool && self.last.stage == Some(Stage::FinalSizing),
        };
        if begins_pool {
            self.resident = self.held.resident() - self.buffers_since_sizing();
            self.later = self.buffers_since_sizing();
            (self.has_pool, self.is_obscure, self.has_served) = (true, false, false);
        } else if self.has_pool {
            self.later = self.later.max(self.held.resident() - self.resident);
            self.has_served |= part == Transients && is_taking;
        } else if is_taking {
            let sized = self.before_pool.map(|moment| moment.held);
            self.is_obscure |=
                sized.is_some_and(|sized| self.held[Other] > sized[Other] + self.much);
            self.resident = sized.filter(|_| self.is_obscure).unwrap_or(self.held).resident();
        }
    }

    /// SGLang makes its table of requests after it has sized its pool, and before the pool itself.
    fn buffers_since_sizing(&self) -> Bytes {
        let sized = self.before_pool.filter(|moment| moment.stage.is_some());
        sized.map_or(Bytes::ZERO, |moment| self.held[Buffers] - moment.held[Buffers])
    }

    fn is_unstaged(&self) -> bool {
        self.before_load.is_none_or(|moment| moment.stage.is_none())
    }

    /// Where no stack marks an engine's start, new weights after the pool has gone are the sign of
    /// another engine. The process is then described by the last.
    fn start_again(&mut self) {
        let Self { family, began, span, held, used, last, much, .. } = *self;
        let (peaks, before_load) = (held, Some(last));
        *self = Self {
            family,
            began,
            span,
            held,
            used,
            last,
            much,
            peaks,
            before_load,
            ..Self::default()
        };
    }

    pub(super) fn change_use(&mut self, Meaning { part, stage }: Meaning, change: Use) {
        if stage != Some(Stage::Aside) {
            self.used.change(part, change.bytes);
            self.kv_tensors += if part == Kv { change.tensors } else { 0 };
        }
        // Where the blocks of its warm-up are the whole pool, vLLM takes nothing more from the driver.
        let is_sized = self.last.stage == Some(Stage::FinalSizing);
        self.has_pool |= is_sized && part == Transients && change.bytes >= 0;
    }

    /// Call where the journal's changes of use are complete: at a reading, and at the end.
    pub(super) fn note_pool_use(&mut self) {
        if self.held[Kv] == self.peaks[Kv] && self.used[Kv] != Bytes::ZERO {
            self.whole_pool = Some((self.used[Kv], self.kv_tensors));
        }
    }

    /// PyTorch reports a tensor as up to 1 MiB larger than asked for, where it splits no block.
    pub(super) fn hidden_rounding(&self) -> Bytes {
        Bytes(self.whole_pool.map_or(0, |(_, tensors)| tensors.max(0) as u64) << 20)
    }

    /// Each part's peak. Where tensors are visible, the weights and the pool are their tensors, as
    /// in the engine's own log, and the rest of their segments counts among the buffers.
    pub(super) fn breakdown(&self) -> Parts {
        let mut parts = self.peaks;
        if let Some(sized) = self.before_pool.filter(|sized| sized.used[Weights] != Bytes::ZERO) {
            parts[Weights] = sized.held[Weights];
            parts.refine(Weights, sized.used[Weights]);
        }
        self.whole_pool.inspect(|(used, _)| parts.refine(Kv, *used));
        parts
    }

    pub(super) fn trial_peak(&self) -> Bytes {
        self.trial.1
    }

    /// An engine may first read the free memory with its weights in place already.
    pub(super) fn free_before_load(&self) -> Bytes {
        let Moment { free, held, .. } = self.before_load.unwrap_or_default();
        free + held.sum() - held.machinery()
    }

    /// What others had of the card before it loaded. `overhead` is the most that the driver came to
    /// hold for it, of which the part that grew later was not there yet.
    pub fn already_taken(&self, total: Bytes, overhead: Option<Bytes>) -> Bytes {
        let before = self.before_load.unwrap_or_default();
        let context = overhead.unwrap_or_default() - growth(before, self.last);
        total - before.free - before.held.sum() - context
    }

    /// What its batches had taken and not given back when it sized its pool.
    pub(super) fn kept_transients(&self) -> Bytes {
        let sized = self.before_pool.filter(|moment| moment.stage.is_some());
        sized.map_or(Bytes::ZERO, |moment| moment.held[Transients])
    }

    /// The weights, and all else but graphs that the card lost to it before its pool.
    pub(super) fn loaded(&self) -> Bytes {
        let unbooked = self.before_load.zip(self.before_pool).map(|(from, to)| growth(from, to));
        let before = self.before_load.unwrap_or_default().held.machinery();
        self.resident + self.kept_transients() - before + unbooked.unwrap_or_default()
    }
}

/// How much more the card has in use that no allocation of the run accounts for.
fn growth(from: Moment, to: Moment) -> Bytes {
    Bytes(to.unbooked.saturating_sub(from.unbooked).max(0) as u64)
}
