//! Stacks, interned across processes, and the sites that they group into.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use gputrace_format::{CodeId, Frame, ModuleId, StackId};

use super::{Library, ModuleRef, SiteId, StackRef, Table};

/// How many of the innermost native frames tell sites apart.
const ALLOCATOR_FRAMES: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: String,
    pub build_id: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RawFrame {
    Native { module: ModuleRef, address: u64 },
    Python { file: Arc<str>, function: Arc<str>, line: u32 },
    Generated,
    Truncated,
}

pub struct Stack {
    /// Innermost first, without the interpreter's own native frames.
    pub frames: Vec<RawFrame>,
    pub site: SiteId,
    /// The site, less the test function that led to it, so that it is the same for many tests.
    pub trend: SiteId,
    pub library: Option<Library>,
    /// PyTorch was making a workspace for cuBLAS.
    pub is_torch_workspace: bool,
}

pub struct Stacks {
    pub modules: Table<ModuleRef, Module>,
    pub all: Table<StackRef, Stack>,
    module_ids: HashMap<Module, ModuleRef>,
    stack_ids: HashMap<Vec<RawFrame>, StackRef>,
    site_ids: HashMap<Vec<RawFrame>, SiteId>,
}

/// What one log's ids mean.
#[derive(Default)]
pub struct Definitions {
    /// The module whose frames the Python frames stand for.
    pub interpreter: Option<ModuleId>,
    pub workspace_code: Option<(ModuleId, Range<u64>)>,
    modules: HashMap<ModuleId, ModuleRef>,
    code: HashMap<CodeId, (Arc<str>, Arc<str>)>,
    stacks: HashMap<StackId, StackRef>,
}

impl Definitions {
    pub fn define_code(&mut self, id: CodeId, directory: &str, file: &str, function: &str) {
        let directory = if file.starts_with('<') { "" } else { directory };
        let file = Path::new(directory).join(file);
        self.code.insert(id, (file.to_string_lossy().into(), function.into()));
    }

    /// The empty stack, if the log has not defined it.
    pub fn stack(&self, id: StackId) -> StackRef {
        self.stacks.get(&id).copied().unwrap_or_default()
    }
}

/// Whether a file is in an installed package or in Python's standard library.
pub fn is_installed(file: &str) -> bool {
    ["/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3", "<frozen "]
        .iter()
        .any(|part| file.contains(part))
}

pub fn is_users_python(file: &str) -> bool {
    // PyTorch is often built from source, outside any folder of packages.
    let pytorch = [
        "/torch/_",
        "/torch/nn/",
        "/torch/cuda/",
        "/torch/autograd/",
        "/torch/optim/",
        "/torch/utils/",
    ];
    !is_installed(file)
        && !pytorch.iter().any(|part| file.contains(part))
        && !file.ends_with("/bin/pytest")
}

/// Whether a Python file belongs to a test runner, outside which no frame says anything of a site.
pub fn is_harness(file: &str) -> bool {
    ["/_pytest/", "/pluggy/", "/unittest/case.py"].iter().any(|part| file.contains(part))
}

impl Default for Stacks {
    fn default() -> Self {
        let mut stacks = Self {
            modules: Table::default(),
            all: Table::default(),
            module_ids: HashMap::default(),
            stack_ids: HashMap::default(),
            site_ids: HashMap::default(),
        };
        stacks.intern(Vec::new(), false, false);
        stacks
    }
}

impl Stacks {
    pub(super) fn define_module(&mut self, log: &mut Definitions, id: ModuleId, module: Module) {
        let entry = self.module_ids.entry(module.clone());
        log.modules.insert(id, *entry.or_insert_with(|| self.modules.push(module)));
    }

    pub(super) fn define(&mut self, log: &mut Definitions, id: StackId, frames: &[Frame]) {
        let has_python = frames.iter().any(|frame| matches!(frame, Frame::Python { .. }));
        let resolve = |frame: &Frame| match *frame {
            Frame::Native { module, .. } if has_python && log.interpreter == Some(module) => None,
            Frame::Native { module, address } => {
                Some(RawFrame::Native { module: *log.modules.get(&module)?, address })
            }
            Frame::Python { code, line } => {
                let (file, function) = log.code.get(&code)?.clone();
                Some(RawFrame::Python { file, function, line })
            }
            Frame::Generated => Some(RawFrame::Generated),
            Frame::Truncated => Some(RawFrame::Truncated),
        };
        let is_workspace = log.workspace_code.as_ref().is_some_and(|(holder, code)| {
            frames.iter().any(|frame| match frame {
                Frame::Native { module, address } => module == holder && code.contains(address),
                _ => false,
            })
        });
        let stack = self.intern(
            frames.iter().filter_map(resolve).collect(),
            is_workspace,
            log.interpreter.is_some(),
        );
        log.stacks.insert(id, stack);
    }

    fn intern(
        &mut self,
        frames: Vec<RawFrame>,
        is_torch_workspace: bool,
        in_python: bool,
    ) -> StackRef {
        if let Some(known) = self.stack_ids.get(&frames) {
            return *known;
        }
        let python = |keep: fn(&str) -> bool| -> Vec<RawFrame> {
            let files = frames.iter().filter_map(|frame| Some((frame, frame.python_file()?)));
            let inside = files.take_while(|(_, file)| !is_harness(file));
            // Recursion makes no new site.
            let mut seen = HashSet::default();
            let lines = inside.filter(|(frame, file)| keep(file) && seen.insert(*frame));
            lines.map(|(frame, _)| frame.clone()).collect()
        };
        let library = self.library_of(&frames);
        let mut lines = python(is_users_python);
        if lines.is_empty() {
            // All of an installed engine is library code. Its own line says more than PyTorch's.
            lines.extend(python(|file| !file.contains("/torch/")).into_iter().next());
        }
        // The backward pass runs on a thread with no Python frames, through a stack for each operator.
        if lines.is_empty() && !(in_python && library == Some(Library::PyTorch)) {
            lines.clone_from(&frames);
        }
        // One Python line can reach several allocators, such as PyTorch's and cuBLAS's own.
        let native = frames.iter().take_while(|frame| frame.python_file().is_none());
        // PyTorch's own frames differ by operator, which would make a model many sites.
        let allocator = native
            .take(if library == Some(Library::PyTorch) { 0 } else { ALLOCATOR_FRAMES })
            .cloned();
        let allocator: Vec<_> =
            allocator.chain(is_torch_workspace.then_some(RawFrame::Generated)).collect();
        let site = self.site([&allocator[..], &lines].concat());
        if lines.len() > 1 && frames.iter().filter_map(RawFrame::python_file).any(is_harness) {
            lines.pop();
        }
        let trend = self.site([allocator, lines].concat());
        let id = self.all.push(Stack {
            frames: frames.clone(),
            site,
            trend,
            library,
            is_torch_workspace,
        });
        self.stack_ids.insert(frames, id);
        id
    }

    fn site(&mut self, lines: Vec<RawFrame>) -> SiteId {
        let next = self.site_ids.len().into();
        *self.site_ids.entry(lines).or_insert(next)
    }
}

impl RawFrame {
    pub fn python_file(&self) -> Option<&str> {
        if let Self::Python { file, .. } = self { Some(file) } else { None }
    }
}
