//! `[tool.gputrace]` in the nearest `pyproject.toml` that has it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use toml::{Table, Value};

const NAME: &str = "gputrace";

pub struct Project {
    pub path: PathBuf,
    pub settings: Table,
}

impl Project {
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

pub fn find(start: &Path) -> Result<Option<Project>> {
    let paths = start.ancestors().map(|folder| folder.join("pyproject.toml"));
    for path in paths.filter(|path| path.is_file()) {
        let text = super::read_text(&path)?;
        let document: Table = match text.parse() {
            // A file that never names us is not ours to find fault with.
            Err(_) if !letters(&text).contains(NAME) => continue,
            parsed => parsed.with_context(|| format!("{} is not valid TOML", path.display()))?,
        };
        if let Some(heading) = misplaced(&document, &[]) {
            bail!("[{heading}] in {} is not read; write it as [tool.gputrace]", path.display());
        }
        if let Some(ours) = document.get("tool").and_then(|tool| tool.get("gputrace")) {
            let table = ours
                .as_table()
                .with_context(|| format!("tool.gputrace in {} is not a table", path.display()))?;
            return Ok(Some(Project { path, settings: table.clone() }));
        }
    }
    Ok(None)
}

/// The heading of a table that is meant for us, but is misspelt or stands elsewhere. Other tools have
/// tables of our name too, as for a dependency, so most count only if they hold one of our keys.
fn misplaced(table: &Table, outer: &[&str]) -> Option<String> {
    table.iter().find_map(|(name, value)| {
        let (inner, path) = (value.as_table()?, [outer, &[name.as_str()]].concat());
        let is_ours = |key: &String| super::file_keys().any(|ours| letters(ours) == letters(key));
        let is_like = strsim::osa_distance(&letters(name), NAME) <= 2;
        let quoted =
            |name: &&str| if name.contains('.') { format!("{name:?}") } else { name.to_string() };
        let heading = || path.iter().map(quoted).collect::<Vec<_>>().join(".");
        match () {
            () if path == ["tool", NAME] => None,
            () if letters(&path.concat()) == format!("tool{NAME}") => Some(heading()),
            () if is_like && inner.keys().any(is_ours) => Some(heading()),
            () => misplaced(inner, &path),
        }
    })
}

/// In lower case, and with no punctuation.
fn letters(text: &str) -> String {
    text.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "")
}

/// A value as text, or the items of its list.
pub fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        other => vec![other.to_string()],
    }
}
