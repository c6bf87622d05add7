//! The engines whose formulas are known: their names, their setting, and their words for a refusal.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    Vllm,
    Sglang,
    TensorrtLlm,
}

/// What each says as it refuses to start. The group, if any, is its setting.
const COMPLAINTS: [(Family, &str); 6] = [
    (Family::Vllm, r"on startup is less than desired GPU memory utilization(?: \(([\d.]+),)?"),
    (Family::Vllm, r"No available memory for the cache blocks"),
    (Family::Vllm, r"KV cache is needed, which is larger than the available KV cache memory"),
    (Family::Sglang, r"no GPU memory for the KV cache(?: under --mem-fraction-static=(\d\.?\d*))?"),
    (Family::Sglang, r"Not enough memory\..*mem_fraction_static=(\d\.?\d*)"),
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

    /// Whether it measures its graphs and transients before it sizes its pool.
    pub(super) fn profiles(self) -> bool {
        self != Self::Sglang
    }

    /// SGLang works its own out, from the card and its other settings.
    pub fn default_fraction(self) -> Option<f64> {
        match self {
            Self::Vllm => Some(0.92),
            Self::Sglang => None,
            Self::TensorrtLlm => Some(0.9),
        }
    }

    /// The setting on a command line. The last one counts.
    pub(super) fn fraction_in(self, arguments: &[String]) -> Option<f64> {
        let bare = |name: &str| name.replace('_', "-").replace("kv-cache-", "");
        let values = arguments.iter().enumerate().rev().filter_map(|(index, word)| {
            let next = || Some((word.as_str(), arguments.get(index + 1)?.as_str()));
            let (name, value) = word.split_once('=').or_else(next)?;
            (bare(name) == bare(self.option())).then_some(value)
        });
        values.into_iter().next()?.parse().ok().map(|Fraction(fraction)| fraction)
    }
}

/// The engine that refused to start in this text, and its setting if it says.
pub fn complaint_in(text: &str) -> Option<(Family, Option<f64>)> {
    static PATTERNS: LazyLock<Vec<(Family, Regex)>> = LazyLock::new(|| {
        let compiled = |(family, pattern)| Some((family, Regex::new(pattern).ok()?));
        COMPLAINTS.into_iter().filter_map(compiled).collect()
    });
    PATTERNS.iter().find_map(|(family, pattern)| {
        let number = pattern.captures(text)?.get(1).and_then(|found| found.as_str().parse().ok());
        Some((*family, number.map(|Fraction(fraction)| fraction)))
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
