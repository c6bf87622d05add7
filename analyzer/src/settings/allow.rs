//! `[[tool.gputrace.allow]]`: a place or a holder that may keep memory, with a size and a reason.

use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use toml::Value;
use wildmatch::WildMatch;

use crate::units::Bytes;

pub const KEY: &str = "allow";
const FIELDS: [&str; 4] = ["place", "holder", "size", "reason"];
const EXAMPLE: &str = r#"{ place = "tables.py:load", size = "64MiB", reason = "built once" }"#;

/// With both a place and a holder, a leak must fit both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    /// `FILE` or `FILE:FUNCTION`, where the file is the end of a path. Either may have `*` in it.
    pub place: Option<String>,
    pub holder: Option<String>,
    pub size: Bytes,
    pub reason: String,
}

impl Allowance {
    /// Whether a frame in that function is in its place.
    pub fn is_at(&self, path: &str, function: &str) -> bool {
        let Some(place) = &self.place else { return false };
        let (file, name) = place.split_once(':').unwrap_or((place, "*"));
        WildMatch::new(name).matches(function)
            && WildMatch::new(&format!("*/{file}")).matches(&format!("/{path}"))
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.holder.iter().chain(&self.place).map(String::as_str).collect();
        out.write_str(&parts.join(" at "))
    }
}

pub fn parse(value: &Value) -> Result<Vec<Allowance>> {
    // `[tool.gputrace.allow]`, with single brackets, is one entry.
    let entries = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let numbered = entries.iter().zip(1..);
    numbered
        .map(|(it, number)| entry(it).with_context(|| format!("`allow`, entry {number}")))
        .collect()
}

fn entry(value: &Value) -> Result<Allowance> {
    let table =
        value.as_table().with_context(|| format!("it must be a table such as {EXAMPLE}"))?;
    if let Some(key) = table.keys().find(|key| !FIELDS.contains(&key.as_str())) {
        bail!("there is no field `{key}`; did you mean `{}`?", super::nearest(key, FIELDS));
    }
    let text = |field: &str| match table.get(field) {
        Some(Value::String(text)) => Ok(Some(text.trim().to_owned()).filter(|it| !it.is_empty())),
        Some(Value::Integer(bytes)) if field == "size" => Ok(Some(bytes.to_string())),
        Some(other) => Err(anyhow!("`{field}` must be one text in quotes, not {other}")),
        None => Ok(None),
    };
    let place = text("place")?.as_deref().map(place).transpose()?;
    let holder = text("holder")?.map(|it| it.trim_start_matches("kept by ").to_owned());
    ensure!(
        place.is_some() || holder.is_some(),
        "it needs a `place` or a `holder`, as in {EXAMPLE}"
    );
    let size = text("size")?.context("it needs a `size`, such as \"64MiB\"")?;
    let size: Bytes = size.parse().map_err(|cause| anyhow!("`size`: {cause}"))?;
    ensure!(
        size.0 >= 512,
        "`size` is {size}, less than any tensor; give it a unit, as in \"64MiB\""
    );
    let reason = text("reason")?.context("it needs a `reason`, which the report shows")?;
    Ok(Allowance { place, holder, size, reason })
}

fn place(text: &str) -> Result<String> {
    let (file, function) = text.split_once(':').unwrap_or((text, "*"));
    let (file, function) =
        (file.trim().trim_start_matches("./"), function.trim_matches([':', ' ']));
    ensure!(
        !function.starts_with(|first: char| first.is_ascii_digit()),
        "`place` is {text:?}, but lines move; name the function, as in \"{file}:load\""
    );
    ensure!(
        [".py", ".so", "*"].iter().any(|part| file.contains(part)) && !function.is_empty(),
        "`place` is {text:?}, which is neither a file nor FILE:FUNCTION, such as \"tables.py:load\""
    );
    // A frame has a method's name without its class.
    Ok(match function.rsplit(['.', ':']).next() {
        Some("*") | None => file.to_owned(),
        Some(function) => format!("{file}:{function}"),
    })
}
