//! How each engine sizes its KV pool. Sizes here are floating-point bytes, since they can be negative.

use super::budget::{Setting, Source};
use super::{Family, Fraction};
use crate::units::Bytes;

/// What a further process's context is taken to cost.
pub const CONTEXT: Bytes = Bytes(512 << 20);

/// What is known of one engine, from a run or from the user.
#[derive(Clone, Debug)]
pub struct Figures {
    pub family: Family,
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
            assumptions: Vec::new(),
        }
    }

    /// The graphs and transients that it makes room for, as far as they are known.
    pub(super) fn profiled(&self) -> Bytes {
        self.graphs.unwrap_or_default() + self.transients.unwrap_or_default() - self.unprofiled
    }

    pub(super) fn alone(&self) -> Model<'_> {
        Model { figures: self, free: real(self.free), needed: 0.0 }
    }
}

impl Model<'_> {
    pub fn kv(&self, fraction: f64) -> f64 {
        let (weights, profiled) = (real(self.figures.weights), real(self.figures.profiled()));
        match self.figures.family {
            Family::Vllm => self.request(fraction) - weights - profiled,
            Family::Sglang => self.free * fraction - weights,
            Family::TensorrtLlm => (self.free - weights - profiled) * fraction,
        }
    }

    /// What must be free before the engine will load at all.
    pub fn request(&self, fraction: f64) -> f64 {
        match self.figures.family {
            Family::Vllm => (real(self.figures.total) * fraction).ceil(),
            Family::Sglang | Family::TensorrtLlm => 0.0,
        }
    }

    pub fn boots(&self, fraction: f64) -> bool {
        self.kv(fraction) >= 1.0 && self.request(fraction) <= self.free
    }

    pub fn at(&self, fraction: f64) -> Setting {
        let boots = self.boots(fraction);
        let kv = if boots { self.kv(fraction) } else { 0.0 };
        let slack = self.free - real(self.figures.weights) - kv;
        let fits = boots && slack >= self.needed;
        Setting { fraction, boots, fits, kv_bytes: whole(kv), slack_bytes: whole(slack) }
    }

    /// The sums for one setting.
    pub fn sums(&self, fraction: f64) -> Vec<String> {
        let Figures { family, total, weights, .. } = self.figures;
        let (free, profiled, f) = (signed(self.free), self.figures.profiled(), Fraction(fraction));
        let (kv, request) = (signed(self.kv(fraction)), signed(self.request(fraction)));
        let fixed = format!("{weights} weights - {profiled} graphs and transients");
        let mut lines = match family {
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
        let profiled = self.figures.profiled();
        let (floor, ceiling) = match family {
            Family::Vllm => (
                format!("({weights} + {profiled}) / {total}"),
                format!("({free} - {}) / {total}", whole(self.needed) - profiled),
            ),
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
