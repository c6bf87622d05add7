//! Turns stacks into frames with names, lines and source text.

mod callers;
mod line;
mod machine;
mod name;
mod resolved;

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Frame, Origin, llama};
use crate::ledger::{
    FrameRef, IdMap, Module, ModuleRef, RawFrame, SiteId, StackRef, Stacks, is_installed,
    library_rank,
};
use callers::Callers;
pub(super) use callers::{Line, line_of, once_each};
pub use line::place;
pub use resolved::Resolved;

/// What a frame has for its file in a notebook, before the cell's number.
const CELL: &str = "cell ";

const LINES_AHEAD: usize = 60;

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

    /// The line that `find` chooses from the source that begins at `line`. `name` stands for `find`.
    fn later_line(&self, file: &str, line: u32, _name: &str, find: &Find) -> Option<u32> {
        let source = (line..).map_while(|line| self.source(file, line)).take(LINES_AHEAD);
        Some(line + find(&source.collect::<Vec<_>>())? as u32)
    }
}

type Find<'a> = dyn Fn(&[String]) -> Option<usize> + 'a;

#[derive(Clone, Serialize, Deserialize)]
pub struct Symbol {
    function: String,
    file: Option<String>,
    line: Option<u32>,
}

pub struct Symbols {
    lookup: Box<dyn Lookup>,
    /// The calls in each frame, which the stacks share. No call is the user's from the test runner's
    /// first frame outwards, so the second table is for frames that stand there.
    named: [RefCell<IdMap<FrameRef, Vec<Rc<Frame>>>>; 2],
    usable: RefCell<HashMap<ModuleRef, bool>>,
    callers: RefCell<Callers>,
    /// What `later_line` has found, each with the line and the name that it was asked about.
    later_lines: RefCell<Vec<(u32, String, Frame)>>,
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
            named: Default::default(),
            usable: RefCell::default(),
            callers: RefCell::default(),
            later_lines: RefCell::default(),
            unresolved: RefCell::default(),
        }
    }

    pub fn origin(&self, stacks: &Stacks, stack: StackRef) -> Origin {
        let all = &stacks[stack].frames;
        let (mut frames, inside) =
            (Vec::with_capacity(all.len()), stacks.frames.inside_runner(all).len());
        for (depth, id) in all.iter().enumerate() {
            self.add_calls(stacks, *id, depth >= inside, &mut frames);
        }
        let with_line = frames.iter().find(|frame| frame.is_users_line());
        let python = || {
            let files = frames.iter().filter(|frame| frame.module.is_none());
            let lines = files.filter_map(|frame| Some((frame, frame.file.as_deref()?)));
            let line = lines.min_by_key(|(_, file)| library_rank(file));
            line.map(|(frame, _)| frame)
        };
        // PyTorch's backward pass has no Python frames, but its steps are named for their operators.
        let backward = || {
            frames.iter().find(|frame| frame.function.starts_with("torch::autograd::generated::"))
        };
        let part = llama::part_of(&frames);
        let site = with_line
            .or_else(python)
            .or_else(backward)
            .or(part.map(|(_, frame)| frame))
            .or_else(|| frames.iter().find(|frame| frame.is_users))
            .or(frames.first())
            .map(|frame| Frame::clone(frame));
        let forward_site =
            stacks[stack].forward.and_then(|forward| self.origin(stacks, forward).distinct_site);
        let purpose = part.map(|(purpose, _)| purpose);
        let mut origin = Origin { site, distinct_site: None, forward_site, purpose, stack: frames };
        let lines = origin.users_lines();
        let (outermost, inner) = lines.split_last().unzip();
        let distinct = inner.into_iter().flatten().find(|it| !self.callers(stacks).is_shared(it));
        origin.distinct_site = distinct.or(outermost).copied().or(origin.site.as_ref()).cloned();
        origin
    }

    /// Two at most of the lines that call `line`, in the sites that allocate at `first`.
    pub(in crate::report) fn callers_of(
        &self,
        stacks: &Stacks,
        [first, line]: [&Frame; 2],
        is_wanted: impl Fn(SiteId) -> bool,
    ) -> Vec<Line> {
        self.callers(stacks).of(first, line, is_wanted).take(2).collect()
    }

    /// A line after a Python frame's own. See [`Lookup::later_line`].
    pub fn later_line(&self, frame: &Frame, name: &str, find: &Find) -> Option<Frame> {
        let (file, own) = (frame.file.as_ref()?, frame.line.filter(|_| frame.module.is_none())?);
        let line = frame.is_users.then(|| self.lookup.later_line(file, own, name, find))??;
        let found = self.frame(&frame.function, Some(file.clone()), Some(line), None, true);
        self.later_lines.borrow_mut().push((own, name.to_owned(), found.clone()));
        Some(found)
    }

    fn callers(&self, stacks: &Stacks) -> RefMut<'_, Callers> {
        let mut callers = self.callers.borrow_mut();
        callers.catch_up(stacks, |id| match stacks.frames[id] {
            // Reading a library's symbols can take seconds.
            RawFrame::Native { module, .. } if !is_users_native(&stacks.modules[module].path) => {
                Vec::new()
            }
            _ => {
                let mut calls = Vec::new();
                self.add_calls(stacks, id, false, &mut calls);
                calls.iter().filter(|call| call.is_users_line()).map(|call| line_of(call)).collect()
            }
        });
        callers
    }

    fn add_calls(&self, stacks: &Stacks, id: FrameRef, is_outside: bool, to: &mut Vec<Rc<Frame>>) {
        let name = || {
            let share =
                |call: Frame| Rc::new(Frame { is_users: call.is_users && !is_outside, ..call });
            self.calls(stacks, id).into_iter().map(share).collect::<Vec<_>>()
        };
        // A live run learns a cell's number and lines after it has met the cell's frames.
        if stacks.frames[id].python_file().is_some_and(|file| stacks.cell(file).is_some()) {
            to.extend(name());
        } else {
            to.extend_from_slice(
                self.named[usize::from(is_outside)].borrow_mut().or_insert_with(id, name),
            );
        }
    }

    /// A native frame has several calls where some were inlined.
    fn calls(&self, stacks: &Stacks, id: FrameRef) -> Vec<Frame> {
        let bare = |name| vec![self.frame(name, None, None, None, false)];
        match &stacks.frames[id] {
            RawFrame::Native { module, address } => self.native(stacks, *module, *address),
            RawFrame::Python { file, function, line } => {
                let line = Some(*line).filter(|line| *line != 0);
                if let Some(cell) = stacks.cell(file) {
                    let source = line.and_then(|line| cell.lines.get(&line)).cloned();
                    let (function, file) =
                        (function.to_string(), Some(format!("{CELL}{}", cell.number)));
                    return vec![Frame {
                        function,
                        file,
                        line,
                        module: None,
                        source,
                        is_users: true,
                    }];
                }
                vec![self.frame(
                    function,
                    Some(file.to_string()),
                    line,
                    None,
                    stacks.frames.kind(id).is_users_python,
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
        let mut symbols =
            if self.has(stacks, id) { self.lookup.symbols(module, address) } else { Vec::new() };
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
