//! Nodes that should be in a report and are not.

use std::collections::BTreeSet;

use super::{Builder, Report};
use crate::analysis::Analysis;
use crate::rules::Blind;

/// As many numbers of nodes as a sentence spells out.
const NAMED: usize = 8;

impl Report {
    /// `known` says which are missing and why. Without `expected`, the launchers' own count holds.
    pub fn note_missing(&mut self, mut known: Vec<String>, expected: Option<usize>) {
        let (present, launched) =
            (self.runs.len(), self.runs.iter().filter_map(|run| run.node_count).max());
        match (expected, launched) {
            (Some(expected), _) if present + known.len() < expected => {
                known.push(format!("{expected} were expected, and it has {present}"));
            }
            (None, Some(all)) if known.is_empty() => {
                let ours = self.runs.iter().filter(|run| run.node_count == Some(all));
                let seen: BTreeSet<_> = ours.flat_map(|run| &run.nodes).collect();
                // Some CI systems count their shards from 1.
                let first = u32::from(seen.contains(&all));
                let absent = (first..all.saturating_add(first)).filter(|node| !seen.contains(node));
                let name = |node: u32| match node {
                    0 => format!("0 (or {all}, if they count from 1)"),
                    _ => node.to_string(),
                };
                let named: Vec<_> = absent.take(NAMED).map(name).collect();
                if !named.is_empty() {
                    let more = if seen.len() + NAMED < all as usize { " and more" } else { "" };
                    known.push(format!(
                        "the job had {all}, and there is no run of number {}{more}",
                        named.join(", ")
                    ));
                }
            }
            _ => {}
        }
        if known.is_empty() {
            return;
        }
        let nothing = Analysis::default();
        let builder = Builder::new(&nothing, &[]);
        let missing = known.into_iter().map(|which| Blind::MissingNode(which).finding());
        self.findings.extend(missing.map(|found| builder.finding(&found)));
        self.rank_findings();
        self.find_places();
    }
}
