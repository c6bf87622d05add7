//! All that a run's stacks need of its machine's files, as a packed file holds it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Find, Lookup, Symbol, Symbols};
use crate::ledger::{Module, RawFrame, Stacks};
use crate::report::Frame;

/// Part of the packed format: it may only gain fields that have a default.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Resolved {
    /// By path and build id, then by address. A file that was missing is not listed.
    modules: BTreeMap<String, BTreeMap<String, BTreeMap<u64, Vec<Symbol>>>>,
    /// By file, then by line.
    pub sources: BTreeMap<String, BTreeMap<u32, String>>,
    /// The line that stores what another allocates: by file, by that other line, and by holder.
    #[serde(default)]
    stores: BTreeMap<String, BTreeMap<u32, BTreeMap<String, u32>>>,
}

fn build_id(module: &Module) -> String {
    module.build_id.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Symbols {
    /// Covers every stack, since a later release may show those that this one does not.
    pub fn resolve(&self, stacks: &Stacks, mut resolved: Resolved) -> Resolved {
        for (from, name, frame) in self.later_lines.take() {
            let Frame { file: Some(file), line: Some(line), source, .. } = frame else { continue };
            resolved.sources.entry(file.clone()).or_default().extend(source.map(|it| (line, it)));
            resolved.stores.entry(file).or_default().entry(from).or_default().insert(name, line);
        }
        for (frame, raw) in stacks.frames.iter() {
            if let RawFrame::Native { module: id, address } = *raw
                && self.has(stacks, id)
            {
                let module = &stacks.modules[id];
                let builds = resolved.modules.entry(module.path.clone()).or_default();
                let symbols = self.lookup.symbols(module, address);
                builds.entry(build_id(module)).or_default().insert(address, symbols);
            }
            for call in self.calls(stacks, frame) {
                if let (Some(file), Some(line), Some(text)) = (call.file, call.line, call.source) {
                    resolved.sources.entry(file).or_default().insert(line, text);
                }
            }
        }
        resolved
    }
}

impl Resolved {
    fn addresses(&self, module: &Module) -> Option<&BTreeMap<u64, Vec<Symbol>>> {
        self.modules.get(&module.path)?.get(&build_id(module))
    }
}

impl Lookup for Resolved {
    fn has(&self, module: &Module) -> bool {
        self.addresses(module).is_some()
    }

    fn symbols(&self, module: &Module, address: u64) -> Vec<Symbol> {
        self.addresses(module).and_then(|known| known.get(&address)).cloned().unwrap_or_default()
    }

    fn source(&self, file: &str, line: u32) -> Option<String> {
        self.sources.get(file)?.get(&line).cloned()
    }

    fn later_line(&self, file: &str, line: u32, name: &str, _: &Find) -> Option<u32> {
        self.stores.get(file)?.get(&line)?.get(name).copied()
    }
}
