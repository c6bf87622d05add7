//! `[tool.gputrace]` in the nearest `pyproject.toml` that has it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use toml::{Table, Value};

pub struct Project {
    pub path: PathBuf,
    /// Each key with its value as text, or with the items of its list.
    pub settings: Vec<(String, Vec<String>)>,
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
        // A file that never names us is not ours to find fault with.
        if !text.contains("gputrace") {
            continue;
        }
        let document: Table =
            text.parse().with_context(|| format!("{} is not valid TOML", path.display()))?;
        if let Some(ours) = document.get("tool").and_then(|tool| tool.get("gputrace")) {
            let table = ours
                .as_table()
                .with_context(|| format!("tool.gputrace in {} is not a table", path.display()))?;
            let settings = table.iter().map(|(key, value)| (key.clone(), texts(value))).collect();
            return Ok(Some(Project { path, settings }));
        }
    }
    Ok(None)
}

fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        other => vec![other.to_string()],
    }
}
