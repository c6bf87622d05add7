//! The list that makes a folder of nodes' packed runs one run. `gputrace.ray.gather` writes it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::has_logs;
use crate::text::read_text;

const MANIFEST: &str = "gputrace-nodes.json";

#[derive(Deserialize)]
struct Manifest {
    nodes: Vec<Node>,
}

/// With neither a file nor a cause, it never used a GPU.
#[derive(Deserialize)]
struct Node {
    name: String,
    file: Option<PathBuf>,
    missing: Option<String>,
}

#[derive(Default)]
pub struct Nodes {
    pub present: Vec<PathBuf>,
    /// For each that is not, which and why.
    pub missing: Vec<String>,
}

impl Nodes {
    /// Among several runs, one that is not there is a missing node. Alone, it is a mistake.
    pub fn of(given: &[PathBuf]) -> Result<Self> {
        let mut nodes = Self::default();
        for path in given {
            let is_empty = path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
            if path.join(MANIFEST).exists() && !has_logs(path) {
                nodes.add_listed(path)?;
            } else if given.len() > 1 && (is_empty || !path.exists()) {
                let state = if is_empty { "is empty" } else { "does not exist" };
                nodes.missing.push(format!("{} {state}", path.display()));
            } else {
                nodes.present.push(path.clone());
            }
        }
        let cause = nodes.missing.first().map_or("none of them used a GPU", String::as_str);
        ensure!(!nodes.present.is_empty(), "no node has a run: {cause}");
        Ok(nodes)
    }

    fn add_listed(&mut self, folder: &Path) -> Result<()> {
        let path = folder.join(MANIFEST);
        let manifest: Manifest = serde_json::from_str(&read_text(&path)?)
            .with_context(|| format!("{} is not a list of nodes", path.display()))?;
        for Node { name, file, missing } in manifest.nodes {
            // Only its name, so that a list cannot lead out of its folder.
            match file.map(|file| folder.join(file.file_name().unwrap_or_default())) {
                Some(file) if file.is_file() => self.present.push(file),
                Some(file) => self.missing.push(format!("{name}: {} is gone", file.display())),
                None => self.missing.extend(missing.map(|cause| format!("{name}: {cause}"))),
            }
        }
        Ok(())
    }
}
