//! How each engine sizes its KV pool. Sizes here are floating-point bytes, since they can be negative.

use super::budget::{Setting, Source};
use super::{Family, Fraction};
use crate::units::Bytes;

/// What a further process's context is taken to cost.
pub const CONTEXT: Bytes = Bytes(512 << 20);

/// vLLM's extensible cache leaves this much of the card free, or more for a model with large batches.
const EXTENSIBLE_MARGIN: Bytes = Bytes::GIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cache {
    /// The engine allocates its pool in one go, before it warms up.
    Fixed,
    /// vLLM maps its pool in steps, and sizes it by what is free after its warm-up.
    Extensible {
        step: Bytes,
        /// The peak of a batch's tensors, if it was seen.
        activations: Option<Bytes>,
        /// The pool that its trial batches used.
        trial_pool: Bytes,
    },
}

impl Cache {
    pub(super) fn step(self) -> Bytes {
        if let Self::Extensible { step, .. } = self { step } else { Bytes::ZERO }
    }
}

/// What a run showed of a setting. It outranks the formula.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Unknown,
    /// The engine made its pool, and never ran out of memory.
    Ran {
        fraction: f64,
        pool: Bytes,
    },
    /// The engine aborted because another process freed memory while it measured itself.
    Disturbed,
}

/// What is known of one engine, from a run or from the user.
#[derive(Clone, Debug)]
pub struct Figures {
    pub family: Family,
    pub cache: Cache,
    pub total: Bytes,
    /// Before it loads. Of several engines, only the first one's counts.
    pub free: Bytes,
    /// What the card loses to others between the boot of the engine before and this one's loading.
    pub gap: Bytes,
    pub weights: Bytes,
    pub graphs: Option<Bytes>,
    pub transients: Option<Bytes>,
    /// The part of those two that its own profile missed, and so did not take out of its pool.
    pub unprofiled: Bytes,
    /// Whatever else it takes after its pool.
    pub later: Bytes,
    /// The pool that it was seen to make at `fraction`.
    pub pool: Option<Bytes>,
    pub fraction: Option<(f64, Source)>,
    /// It ran out of memory, so it needs these figures at the least.
    pub is_cut_short: bool,
    /// Its batches were too small to show what a real one takes.
    pub saw_no_load: bool,
    /// The smallest pool that it accepts: vLLM wants room for one request of the greatest length.
    pub least_kv: Option<Bytes>,
    pub outcome: Outcome,
    pub assumptions: Vec<String>,
}

/// One engine on a card that has `free` before it loads.
#[derive(Clone, Copy)]
pub(super) struct Model<'a> {
    pub figures: &'a Figures,
    pub free: f64,
    /// What must stay free beside the pool.
    pub needed: f64,
}

pub(super) fn real(bytes: Bytes) -> f64 {
    bytes.0 as f64
}

pub(super) fn whole(bytes: f64) -> Bytes {
    Bytes(bytes.round() as u64)
}

pub(super) fn signed(bytes: f64) -> String {
    format!("{}{}", if bytes < 0.0 { "-" } else { "" }, whole(bytes.abs()))
}

/// Every setting of three decimals, from the lowest up.
pub(super) fn settings() -> impl DoubleEndedIterator<Item = f64> {
    (1..=1000).map(|thousandths| f64::from(thousandths) / 1000.0)
}

impl Figures {
    pub fn new(family: Family, total: Bytes, free: Bytes) -> Self {
        Self {
            family,
            cache: Cache::Fixed,
            total,
            free,
            gap: Bytes::ZERO,
            weights: Bytes::ZERO,
            graphs: None,
            transients: None,
            unprofiled: Bytes::ZERO,
            later: Bytes::ZERO,
            pool: None,
            fraction: None,
            is_cut_short: false,
            saw_no_load: false,
            least_kv: None,
            outcome: Outcome::Unknown,
            assumptions: Vec::new(),
        }
    }

    pub(super) fn is_extensible(&self) -> bool {
        self.cache != Cache::Fixed
    }

    /// The setting that it takes if it is given none.
    pub(super) fn usual_fraction(&self) -> f64 {
        if self.is_extensible() { 1.0 } else { self.family.own_fraction(self.total) }
    }

    /// SGLang has no fixed default: its own also depends on its other settings.
    pub(super) fn default_fraction(&self) -> Option<f64> {
        Some(self.usual_fraction()).filter(|_| self.family != Family::Sglang)
    }

    pub(super) fn after_weights(&self) -> Bytes {
        self.graphs.unwrap_or_default() + self.transients.unwrap_or_default()
    }

    /// The graphs and transients that it makes room for, as far as they are known.
    pub(super) fn profiled(&self) -> Bytes {
        self.after_weights() - self.unprofiled
    }

    /// What the extensible cache leaves free beyond those.
    pub(super) fn own_margin(&self) -> Bytes {
        let Cache::Extensible { activations, .. } = self.cache else { return Bytes::ZERO };
        let activations = activations.or(self.transients).unwrap_or_default();
        EXTENSIBLE_MARGIN.max(Bytes(activations.0 / 4 * 3))
    }

    /// The smallest pool with which it boots, in whole steps.
    pub(super) fn least_pool(&self) -> Bytes {
        let least = self.least_kv.unwrap_or_default().0.max(1);
        let step = self.cache.step().0.max(1);
        Bytes(least.div_ceil(step).saturating_mul(step))
    }

    pub(super) fn alone(&self) -> Model<'_> {
        Model { figures: self, free: real(self.free), needed: 0.0 }
    }
}

impl Model<'_> {
    pub fn kv(&self, fraction: f64) -> f64 {
        let Figures { family, weights, cache, .. } = self.figures;
        let fixed = real(*weights + self.profiled(fraction));
        match (family, cache) {
            (Family::Vllm, Cache::Fixed) => self.share(fraction) - fixed,
            (Family::Vllm, Cache::Extensible { step, .. }) => {
                let (room, step) = (self.share(fraction).min(self.ceiling()) - fixed, real(*step));
                if room > 0.0 && step > 0.0 { room - room % step } else { room }
            }
            (Family::Sglang, _) => self.free * fraction - real(*weights),
            (Family::TensorrtLlm, _) => (self.free - fixed) * fraction,
        }
    }

    /// The graphs and transients that it makes room for at that setting. Where the setting leaves
    /// too small a pool for vLLM's trial batches, it shrinks them, and keeps less free for them.
    fn profiled(&self, fraction: f64) -> Bytes {
        let Figures { weights, cache, graphs, .. } = *self.figures;
        let (whole_size, graphs) = (self.figures.profiled(), graphs.unwrap_or_default());
        let Cache::Extensible { activations: Some(least), trial_pool, .. } = cache else {
            return whole_size;
        };
        let pool = self.share(fraction) - real(weights + graphs + least);
        let scale = (pool / real(trial_pool).max(1.0)).clamp(0.0, 1.0);
        (graphs + least.max(whole(real(whole_size - graphs) * scale))).min(whole_size)
    }

    /// vLLM's share of the whole card.
    fn share(&self, fraction: f64) -> f64 {
        (real(self.figures.total) * fraction).ceil()
    }

    /// The most that vLLM takes with the extensible cache, whatever its share.
    fn ceiling(&self) -> f64 {
        self.free - real(self.figures.own_margin())
    }

    /// What must be free before the engine will load at all.
    pub fn request(&self, fraction: f64) -> f64 {
        let checks = self.figures.family == Family::Vllm && !self.figures.is_extensible();
        if checks { self.share(fraction) } else { 0.0 }
    }

    /// The pool that the engine really made at that setting.
    fn proven(&self, at: f64) -> Option<f64> {
        match self.figures.outcome {
            Outcome::Ran { fraction, pool } if fraction == at => Some(real(pool)),
            _ => None,
        }
    }

    pub fn boots(&self, fraction: f64) -> bool {
        let has_room = self.kv(fraction) >= real(self.figures.least_pool());
        self.proven(fraction).is_some() || (has_room && self.request(fraction) <= self.free)
    }

    /// How much more would have to be free for the smallest pool, if more would help.
    pub fn lack(&self, fraction: f64) -> Option<Bytes> {
        let Figures { family, weights, .. } = self.figures;
        let least = real(self.figures.least_pool());
        let needed = least + real(*weights + self.profiled(fraction));
        let lack = match family {
            Family::Vllm if !self.figures.is_extensible() || self.share(fraction) < needed => 0.0,
            Family::Vllm => needed - self.ceiling(),
            Family::Sglang | Family::TensorrtLlm => (least - self.kv(fraction)) / fraction,
        };
        (lack > 0.0).then(|| whole(lack))
    }

    pub fn at(&self, fraction: f64) -> Setting {
        let (boots, proven) = (self.boots(fraction), self.proven(fraction));
        let kv = proven.unwrap_or(if boots { self.kv(fraction) } else { 0.0 });
        let slack = self.free - real(self.figures.weights) - kv;
        // What is less than a setting that ran well leaves more slack than that one did.
        let is_within =
            matches!(self.figures.outcome, Outcome::Ran { fraction: ran, .. } if fraction <= ran);
        let fits = boots && (slack >= self.needed || is_within);
        Setting { fraction, boots, fits, kv_bytes: whole(kv), slack_bytes: whole(slack) }
    }

    /// The sums for one setting.
    pub fn sums(&self, fraction: f64) -> Vec<String> {
        let Figures { family, total, weights, .. } = self.figures;
        let (free, profiled, f) = (signed(self.free), self.profiled(fraction), Fraction(fraction));
        let (kv, request) = (signed(self.kv(fraction)), signed(self.share(fraction)));
        let fixed = format!("{weights} weights - {profiled} graphs and transients");
        let mut lines = match family {
            Family::Vllm if self.figures.is_extensible() => {
                let (margin, ceiling) = (self.figures.own_margin(), self.ceiling());
                let usable = signed(self.share(fraction).min(ceiling));
                let steps = match self.figures.cache.step() {
                    Bytes::ZERO => String::new(),
                    step => format!(", in steps of {step}"),
                };
                vec![
                    format!(
                        "usable = the less of {total} total x {f} and {free} free - {margin} margin = {usable}"
                    ),
                    format!("KV = {usable} usable - {fixed}{steps} = {kv}"),
                ]
            }
            Family::Vllm => vec![
                format!("request = {total} total x {f} = {request}, against {free} free"),
                format!("KV = {request} request - {fixed} = {kv}"),
            ],
            Family::Sglang => vec![format!("KV = {free} free x {f} - {weights} weights = {kv}")],
            Family::TensorrtLlm => vec![format!("KV = ({free} free - {fixed}) x {f} = {kv}")],
        };
        if self.boots(fraction) {
            let slack = self.at(fraction).slack_bytes;
            lines.push(format!("slack = {free} free - {weights} weights - {kv} KV = {slack}"));
        }
        lines
    }

    /// The sums for the two ends of the range.
    pub fn bounds(&self, lowest: Option<f64>, highest: Option<f64>) -> [Option<String>; 2] {
        let Figures { family, total, weights, .. } = self.figures;
        let (free, needed) = (signed(self.free), signed(self.needed));
        let (profiled, at_lowest) = (self.figures.profiled(), self.profiled(lowest.unwrap_or(1.0)));
        let least = match self.figures.least_pool() {
            Bytes(1) => String::new(),
            pool => format!(" + {pool} KV"),
        };
        let (floor, ceiling) = match family {
            Family::Vllm if self.figures.is_extensible() && highest == Some(1.0) => (
                format!("({weights} + {at_lowest}{least}) / {total}"),
                "all of the GPU, since vLLM keeps its own margin".to_owned(),
            ),
            Family::Vllm => (
                format!("({weights} + {at_lowest}{least}) / {total}"),
                format!("({free} - {}) / {total}", whole(self.needed) - profiled),
            ),
            Family::Sglang if !least.is_empty() => {
                (format!("({weights}{least}) / {free}"), format!("1 - {needed} / {free}"))
            }
            Family::Sglang => (format!("{weights} / {free}"), format!("1 - {needed} / {free}")),
            Family::TensorrtLlm => (
                "any share of what is left".to_owned(),
                format!("({free} - {weights} - {needed}) / ({free} - {weights} - {profiled})"),
            ),
        };
        [
            lowest.map(|f| format!("lowest = {floor}, rounded up = {}", Fraction(f))),
            highest.map(|f| format!("highest = {ceiling}, rounded down = {}", Fraction(f))),
        ]
    }
}
