//! The engines whose formulas are known: their names, their setting, and their words for a refusal.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::Serialize;

use crate::units::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    Vllm,
    Sglang,
    TensorrtLlm,
}

/// What each says as it refuses to start. It may name its `setting`, or the `kv` cache that it needs.
const COMPLAINTS: [(Family, &str); 7] = [
    (
        Family::Vllm,
        r"on startup is less than desired GPU memory utilization(?: \((?<setting>[\d.]+),)?",
    ),
    (
        Family::Vllm,
        r"No available memory for the cache blocks(?:.*utilization`=(?<setting>\d\.?\d*))?",
    ),
    (
        Family::Vllm,
        r"(?:(?<kv>[\d.]+) GiB )?KV cache is needed, which is larger than the available KV cache",
    ),
    (Family::Vllm, r"Error in memory profiling\. Initial free memory"),
    (
        Family::Sglang,
        r"no GPU memory for the KV cache(?: under --mem-fraction-static=(?<setting>\d\.?\d*))?",
    ),
    (Family::Sglang, r"Not enough memory\..*mem_fraction_static=(?<setting>\d\.?\d*)"),
    (Family::Sglang, r"Not enough memory\. Please try to increase --mem-fraction-static"),
];

impl Family {
    pub const ALL: [Self; 3] = [Self::Vllm, Self::Sglang, Self::TensorrtLlm];

    /// Its name in flags, rules and JSON.
    pub fn key(self) -> &'static str {
        match self {
            Self::Vllm => "vllm",
            Self::Sglang => "sglang",
            Self::TensorrtLlm => "tensorrt-llm",
        }
    }

    pub fn option(self) -> &'static str {
        match self {
            Self::Vllm => "--gpu-memory-utilization",
            Self::Sglang => "--mem-fraction-static",
            Self::TensorrtLlm => "--kv_cache_free_gpu_memory_fraction",
        }
    }

    /// Whether an error in its worker makes it send SIGKILL to its own processes, the program included.
    pub fn kills_itself(self) -> bool {
        self == Self::Sglang
    }

    /// Whether it measures its graphs and transients before it sizes its pool.
    pub(super) fn profiles(self) -> bool {
        self != Self::Sglang
    }

    /// Whether the real engine has run under gputrace. If not, all that we know is from its source.
    pub(super) fn is_tested(self) -> bool {
        self != Self::TensorrtLlm
    }

    /// The setting that it takes on a card of that size, if it is given none.
    pub(super) fn own_fraction(self, total: Bytes) -> f64 {
        match self {
            Self::Vllm => 0.92,
            Self::TensorrtLlm => 0.9,
            Self::Sglang => {
                // It reserves 1.5 MiB for each token of a prefill chunk, and 640 MiB besides.
                let mebibytes = match total.0 >> 30 {
                    ..20 => 640 + 3072,
                    20..60 => 640 + 6144,
                    60..160 => 640 + 12288,
                    _ => 640 + 24576,
                };
                let share = 1.0 - f64::from(mebibytes) / (total.0 >> 20).max(1) as f64;
                (share * 1000.0).round().max(1.0) / 1000.0
            }
        }
    }

    /// The setting on a command line. The last one counts.
    pub(super) fn fraction_in(self, arguments: &[String]) -> Option<f64> {
        let bare = |name: &str| {
            name.replace('_', "-").replace("kv-cache-", "").replace("--device-", "--gpu-")
        };
        let values = arguments.iter().enumerate().rev().filter_map(|(index, word)| {
            let next = || Some((word.as_str(), arguments.get(index + 1)?.as_str()));
            let (name, value) = word.split_once('=').or_else(next)?;
            (bare(name) == bare(self.option())).then_some(value)
        });
        values.into_iter().next()?.parse().ok().map(|Fraction(fraction)| fraction)
    }
}

/// What an engine said as it refused to start.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Complaint {
    pub engine: Family,
    pub fraction: Option<f64>,
    /// The KV cache that its longest request needs.
    pub needed: Option<Bytes>,
}

pub fn complaint_in(text: &str) -> Option<Complaint> {
    static PATTERNS: LazyLock<Vec<(Family, Regex)>> = LazyLock::new(|| {
        let compiled = |(family, pattern)| Some((family, Regex::new(pattern).ok()?));
        COMPLAINTS.into_iter().filter_map(compiled).collect()
    });
    PATTERNS.iter().find_map(|(family, pattern)| {
        let found = pattern.captures(text)?;
        let setting = found.name("setting").and_then(|text| text.as_str().parse().ok());
        // vLLM rounds that figure to two decimals.
        let kv = found.name("kv").and_then(|text| text.as_str().parse::<f64>().ok());
        Some(Complaint {
            engine: *family,
            fraction: setting.map(|Fraction(fraction)| fraction),
            needed: kv.map(|gibibytes| Bytes(((gibibytes + 0.005) * Bytes::GIB.0 as f64) as u64)),
        })
    })
}

impl FromStr for Family {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match &*text.trim().to_lowercase().replace(['-', '_', ' '], "") {
            "vllm" => Ok(Self::Vllm),
            "sglang" => Ok(Self::Sglang),
            "tensorrtllm" | "trtllm" => Ok(Self::TensorrtLlm),
            _ => Err(format!("the known engines are {}", Self::ALL.map(Self::key).join(", "))),
        }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Vllm => "vLLM",
            Self::Sglang => "SGLang",
            Self::TensorrtLlm => "TensorRT-LLM",
        })
    }
}

/// A setting as people type and read it: above 0, and at most 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fraction(pub f64);

impl FromStr for Fraction {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let percent = text.trim().strip_suffix('%').map(str::trim_end);
        // Shifting the point in the text gives 87.1% the very bits of 0.871.
        let number = percent.map_or(text.trim().to_owned(), |percent| format!("{percent}e-2"));
        match number.parse::<f64>() {
            Ok(fraction) if fraction > 0.0 && fraction <= 1.0 => Ok(Self(fraction)),
            Ok(whole) if percent.is_none() && whole > 1.0 && whole <= 100.0 => {
                let meant = Self(whole / 100.0);
                Err(format!("a fraction is at most 1; did you mean {meant} or {whole}%?"))
            }
            _ => Err("give a fraction above 0 and at most 1, such as 0.87 or 87%".to_owned()),
        }
    }
}

impl fmt::Display for Fraction {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{:.6}", self.0);
        out.pad(&text[..text.trim_end_matches('0').len().max("0.00".len())])
    }
}
