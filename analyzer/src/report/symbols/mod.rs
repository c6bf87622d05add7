//! Turns stacks into frames with names, lines and source text.

mod machine;
mod resolved;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::{Frame, Origin};
use crate::ledger::{
    Module, ModuleRef, RawFrame, StackRef, Stacks, is_harness, is_installed, is_users_python,
};
pub use resolved::Resolved;

/// Native code under these paths is not the user's own.
const LIBRARIES: [&str; 7] = [
    "/.cargo/",
    "/rustc/",
    "/usr/lib",
    "/usr/include/",
    "/usr/local/cuda",
    "/libcuda",
    "/libgputrace",
];

/// Where names and source text come from. A packed run never asks this machine's files.
pub trait Lookup {
    /// Whether the build that ran is at hand.
    fn has(&self, module: &Module) -> bool;
    /// The functions that were inlined at the address, innermost first, and then the one that has it.
    fn symbols(&self, module: &Module, address: u64) -> Vec<Symbol>;
    fn source(&self, file: &str, line: u32) -> Option<String>;
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Symbol {
    function: String,
    file: Option<String>,
    line: Option<u32>,
}

pub struct Symbols {
    lookup: Box<dyn Lookup>,
    natives: RefCell<HashMap<(ModuleRef, u64), Vec<Frame>>>,
    usable: RefCell<HashMap<ModuleRef, bool>>,
    /// Libraries that are missing here, or are another build than the run's.
    pub unresolved: RefCell<BTreeSet<String>>,
}

impl Default for Symbols {
    fn default() -> Self {
        Self::new(machine::Machine::default())
    }
}

impl Symbols {
    pub fn new(lookup: impl Lookup + 'static) -> Self {
        Self {
            lookup: Box::new(lookup),
            natives: RefCell::default(),
            usable: RefCell::default(),
            unresolved: RefCell::default(),
        }
    }

    pub fn origin(&self, stacks: &Stacks, stack: StackRef) -> Origin {
        let mut frames = Vec::new();
        let mut is_inside = true;
        for raw in &stacks.all[stack].frames {
            is_inside &= !raw.python_file().is_some_and(is_harness);
            let first = frames.len();
            frames.extend(self.frames(stacks, raw));
            frames[first..].iter_mut().for_each(|frame| frame.is_users &= is_inside);
        }
        let with_line = frames.iter().find(|frame| frame.is_users && frame.line.is_some());
        let python = || frames.iter().find(|frame| frame.module.is_none() && frame.file.is_some());
        // PyTorch's backward pass has no Python frames, but its steps are named for their operators.
        let backward =
            frames.iter().find(|frame| frame.function.starts_with("torch::autograd::generated::"));
        let site = with_line
            .or_else(python)
            .or(backward)
            .or(frames.iter().find(|frame| frame.is_users))
            .or(frames.first())
            .cloned();
        Origin { site, stack: frames }
    }

    fn frames(&self, stacks: &Stacks, raw: &RawFrame) -> Vec<Frame> {
        let bare = |name| vec![self.frame(name, None, None, None, false)];
        match raw {
            RawFrame::Native { module, address } => self.native(stacks, *module, *address),
            RawFrame::Python { file, function, line } => {
                let line = Some(*line).filter(|line| *line != 0);
                vec![self.frame(
                    function,
                    Some(file.to_string()),
                    line,
                    None,
                    is_users_python(file),
                )]
            }
            RawFrame::Generated => bare("[generated code]"),
            RawFrame::Truncated => bare("[deeper frames omitted]"),
        }
    }

    fn frame(
        &self,
        function: &str,
        file: Option<String>,
        line: Option<u32>,
        module: Option<&str>,
        is_users: bool,
    ) -> Frame {
        let source = file
            .as_ref()
            .zip(line)
            .filter(|_| is_users)
            .and_then(|(file, line)| self.lookup.source(file, line));
        Frame {
            function: function.to_owned(),
            file,
            line,
            module: module.map(Into::into),
            source,
            is_users,
        }
    }

    fn native(&self, stacks: &Stacks, id: ModuleRef, address: u64) -> Vec<Frame> {
        let module = &stacks.modules[id];
        let mut known = self.natives.borrow_mut();
        let frames = known.entry((id, address)).or_insert_with(|| {
            let mut symbols = if self.has(stacks, id) {
                self.lookup.symbols(module, address)
            } else {
                Vec::new()
            };
            if symbols.is_empty() {
                let name = module.path.rsplit('/').next().unwrap_or_default();
                let function = format!("{name}+{address:#x}");
                symbols.push(Symbol { function, file: None, line: None });
            }
            let frame = |Symbol { function, file, line }| {
                let is_users =
                    is_users_native(&module.path) && file.as_deref().is_none_or(is_users_native);
                self.frame(&function, file, line, Some(&module.path), is_users)
            };
            symbols.into_iter().map(frame).collect()
        });
        frames.clone()
    }

    fn has(&self, stacks: &Stacks, id: ModuleRef) -> bool {
        let module = &stacks.modules[id];
        *self.usable.borrow_mut().entry(id).or_insert_with(|| {
            let is_there = self.lookup.has(module);
            if !is_there && module.path.starts_with('/') {
                self.unresolved.borrow_mut().insert(module.path.clone());
            }
            is_there
        })
    }
}

fn is_users_native(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_system = path.starts_with("/lib")
        || ["libffi", "libpython", "libc.so", "libstdc++"]
            .iter()
            .any(|start| name.starts_with(start));
    !is_system && !is_installed(path) && !LIBRARIES.iter().any(|part| path.contains(part))
}
