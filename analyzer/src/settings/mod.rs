//! What the user can change, and where it is read from: flags, then `GPUTRACE_*`, then
//! `[tool.gputrace]`.

mod allow;
mod baseline;
pub mod node;
mod project;
mod stored;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use crate::engines::Rule;
use crate::run::Retention;
use crate::text::read_text;
use crate::units::{Bytes, parse_seconds};
pub use allow::Allowance;
pub use baseline::{Baseline, Known, LeakKey, Listed, is_cache_of};
pub use stored::{Policies, load_policies, store_settings};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// How long another process may take to let go.
    pub wait: Duration,
    pub min_leak: Bytes,
    /// How much a test may add to a wider fixture.
    pub warm_up: Bytes,
    /// How much the driver may hold in one process beyond what is traced.
    pub max_overhead: Bytes,
    /// Patterns for the names or command lines of servers that tests share.
    pub shared: Vec<String>,
    pub baseline: Baseline,
    /// Places and holders that may keep memory.
    pub allow: Vec<Allowance>,
    /// Rows that come before the built-in table of engines and their parts.
    pub engine_rules: Vec<Rule>,
    pub fail: bool,
    /// Judge as the gate does, and fail nothing. It and `fail` turn each other off.
    pub warn: bool,
    pub table: bool,
    pub reap: bool,
    pub follow_exec: bool,
    #[serde(skip)]
    pub keep: Retention,
    #[serde(skip)]
    baseline_path: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            wait: Duration::from_secs(10),
            min_leak: Bytes::MIB,
            warm_up: Bytes::GIB,
            max_overhead: Bytes(4 << 30),
            shared: Vec::new(),
            baseline: Baseline::default(),
            allow: Vec::new(),
            engine_rules: Vec::new(),
            fail: false,
            warn: false,
            table: false,
            reap: false,
            follow_exec: false,
            keep: Retention::default(),
            baseline_path: None,
        }
    }
}

pub const KEYS: [&str; 14] = [
    "wait",
    "min-leak",
    "warm-up",
    "max-overhead",
    "shared",
    "baseline",
    "engine-rules",
    "warn",
    "fail",
    "table",
    "reap",
    "follow-exec",
    "keep-runs",
    "keep-days",
];

pub fn variable_of(key: &str) -> String {
    format!("GPUTRACE_{}", key.to_uppercase().replace('-', "_"))
}

impl Settings {
    /// `flags` are keys and values. `recorded` are a run's own variables, which outrank ours.
    pub fn load(
        start: &Path,
        recorded: &BTreeMap<String, String>,
        flags: &[(String, String)],
    ) -> Result<Self> {
        let mut settings = Self::default();
        if let Some(project) = project::find(start)? {
            // As among the variables, `fail` comes after `warn`, and so wins if both are on.
            let (warn, others): (Vec<_>, Vec<_>) =
                project.settings.iter().partition(|(key, _)| *key == "warn");
            for (key, value) in warn.into_iter().chain(others) {
                let texts = project::texts(value);
                let values: Vec<_> = texts.iter().map(String::as_str).collect();
                let set = match key.as_str() {
                    allow::KEY => allow::parse(value).map(|entries| settings.allow = entries),
                    _ => settings.set(&key.replace('_', "-"), &values, project.folder()),
                };
                set.with_context(|| format!("in [tool.gputrace] of {}", project.path.display()))?;
            }
        }
        for key in KEYS {
            let name = variable_of(key);
            let value = recorded.get(&name).cloned().or_else(|| std::env::var(&name).ok());
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                settings.set_text(key, &value).with_context(|| format!("in {name}"))?;
            }
        }
        flags.iter().try_for_each(|(key, value)| settings.set_text(key, value))?;
        if let Some(path) = settings.baseline_path.take() {
            settings.baseline = Baseline::read(&path)?;
        }
        Ok(settings)
    }

    fn set_text(&mut self, key: &str, text: &str) -> Result<()> {
        let values = if ["shared", "engine-rules"].contains(&key) {
            text.split(',').map(str::trim).collect()
        } else {
            vec![text]
        };
        self.set(key, &values, Path::new(""))
    }

    fn set(&mut self, key: &str, values: &[&str], folder: &Path) -> Result<()> {
        let one = || match values {
            [value] => Ok(*value),
            _ => Err("it takes one value, not a list".to_owned()),
        };
        let outcome = match key {
            "wait" => one().and_then(parse_seconds).map(|wait| self.wait = wait),
            "min-leak" => one().and_then(str::parse).map(|size| self.min_leak = size),
            "warm-up" => one().and_then(str::parse).map(|size| self.warm_up = size),
            "max-overhead" => one().and_then(str::parse).map(|size| self.max_overhead = size),
            "fail" => one().and_then(parse_switch).map(|on| {
                (self.fail, self.warn) = (on, self.warn && !on);
            }),
            "warn" => one().and_then(parse_switch).map(|on| {
                (self.warn, self.fail) = (on, self.fail && !on);
            }),
            "table" => one().and_then(parse_switch).map(|on| self.table = on),
            "reap" => one().and_then(parse_switch).map(|on| self.reap = on),
            "follow-exec" => one().and_then(parse_switch).map(|on| self.follow_exec = on),
            "keep-runs" => one().and_then(|text| self.keep.set_runs(text)),
            "keep-days" => one().and_then(|text| self.keep.set_days(text)),
            "baseline" => {
                one().map(|path| self.baseline_path = (!path.is_empty()).then(|| folder.join(path)))
            }
            "engine-rules" => {
                let rules =
                    values.iter().filter(|value| !value.is_empty()).map(|value| value.parse());
                rules.collect::<Result<_, _>>().map(|rules| self.engine_rules = rules)
            }
            "shared" => {
                self.shared = values
                    .iter()
                    .filter(|value| !value.is_empty())
                    .map(|&value| value.into())
                    .collect();
                Ok(())
            }
            _ => {
                bail!("there is no setting `{key}`; did you mean `{}`?", nearest(key, file_keys()))
            }
        };
        outcome.map_err(|cause| anyhow!("`{key}`: {cause}"))
    }
}

/// The keys of `[tool.gputrace]`. One of them has no variable.
fn file_keys() -> impl Iterator<Item = &'static str> {
    KEYS.into_iter().chain([allow::KEY])
}

fn nearest(key: &str, known: impl IntoIterator<Item = &'static str>) -> &'static str {
    let likeness = |known: &&str| strsim::jaro_winkler(&key.to_lowercase(), known);
    known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

fn parse_switch(text: &str) -> Result<bool, String> {
    match &*text.trim().to_lowercase() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}
