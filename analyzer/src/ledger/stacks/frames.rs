//! The distinct frames of a run, and what their files say of them.
//!
//! A test suite has tens of thousands of stacks, each some 70 frames deep, and they are made of a few
//! thousand distinct frames. So a stack lists its frames by number, and each path is searched once.

use std::ops::Index;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Library, Module, Purpose};
use crate::ledger::{FrameRef, ModuleRef, Table};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RawFrame {
    Native { module: ModuleRef, address: u64 },
    Python { file: Arc<str>, function: Arc<str>, line: u32 },
    Generated,
    Truncated,
}

/// All but `library` are false or `None` for a frame that is not Python's.
#[derive(Clone, Copy, Default)]
pub struct FrameKind {
    pub library: Option<Library>,
    pub is_python: bool,
    pub is_harness: bool,
    pub is_users_python: bool,
    pub is_generated: bool,
    pub is_pytorch: bool,
    pub purpose: Option<Purpose>,
}

#[derive(Default)]
pub struct Frames {
    all: Table<FrameRef, RawFrame>,
    kinds: Table<FrameRef, FrameKind>,
    ids: HashMap<RawFrame, FrameRef>,
}

impl Frames {
    pub(super) fn intern(
        &mut self,
        frame: RawFrame,
        modules: &Table<ModuleRef, Module>,
    ) -> FrameRef {
        *self.ids.entry(frame).or_insert_with_key(|frame| {
            let library = frame.path(modules).and_then(Library::in_file);
            self.kinds.push(match frame {
                RawFrame::Python { file, function, .. } => FrameKind {
                    library,
                    is_python: true,
                    is_harness: is_harness(file),
                    is_users_python: is_users_python(file),
                    is_generated: is_generated(file),
                    is_pytorch: file.contains("/torch/"),
                    purpose: Purpose::shown_by(file, function),
                },
                _ => FrameKind { library, ..FrameKind::default() },
            });
            self.all.push(frame.clone())
        })
    }

    pub fn kind(&self, id: FrameRef) -> &FrameKind {
        &self.kinds[id]
    }

    pub fn has_runner(&self, frames: &[FrameRef]) -> bool {
        self.inside_runner(frames).len() < frames.len()
    }

    /// The frames that come before the test runner's first.
    pub fn inside_runner<'a>(&self, frames: &'a [FrameRef]) -> &'a [FrameRef] {
        let runner = frames.iter().position(|id| self.kinds[*id].is_harness);
        &frames[..runner.unwrap_or(frames.len())]
    }

    /// The native frames that come before the first of Python's.
    pub fn inside_python<'a>(&self, frames: &'a [FrameRef]) -> &'a [FrameRef] {
        let python = frames.iter().position(|id| self.kinds[*id].is_python);
        &frames[..python.unwrap_or(frames.len())]
    }

    pub fn iter(&self) -> impl Iterator<Item = (FrameRef, &RawFrame)> {
        self.all.iter()
    }
}

impl Index<FrameRef> for Frames {
    type Output = RawFrame;

    fn index(&self, id: FrameRef) -> &RawFrame {
        &self.all[id]
    }
}

impl RawFrame {
    pub(super) fn path<'a>(&'a self, modules: &'a Table<ModuleRef, Module>) -> Option<&'a str> {
        match self {
            Self::Native { module, .. } => Some(&modules[*module].path),
            other => other.python_file(),
        }
    }

    pub fn python_file(&self) -> Option<&str> {
        self.python_function().map(|(file, _)| file)
    }

    /// The file and the function's name.
    pub fn python_function(&self) -> Option<(&str, &str)> {
        if let Self::Python { file, function, .. } = self { Some((file, function)) } else { None }
    }
}

/// Whether a file is in an installed package or in Python's standard library.
pub fn is_installed(file: &str) -> bool {
    ["/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3", "<frozen "]
        .iter()
        .any(|part| file.contains(part))
}

/// Code from `exec` or `python -c`, such as multiprocessing's stub, and code that compilers write.
fn is_generated(file: &str) -> bool {
    let is_typed = ["<stdin>", "<python-input", "<ipython-input", "<doctest "];
    (file.starts_with('<') && !is_typed.iter().any(|start| file.starts_with(start)))
        || ["/torchinductor_", "/torch_compile_cache/"].iter().any(|part| file.contains(part))
}

/// For a stack with no line of the user's: the lower a file's rank, the more its line says. All of
/// an installed engine is library code, and its own line says more than PyTorch's.
pub fn library_rank(file: &str) -> impl Ord + use<> {
    (is_harness(file), file.contains("/torch/"), is_generated(file))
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
    let commands = ["pytest", "vllm", "sglang", "trtllm-serve", "torchrun"];
    !is_installed(file)
        && !pytorch.iter().any(|part| file.contains(part))
        && !is_generated(file)
        && !file.rsplit_once("/bin/").is_some_and(|(_, name)| commands.contains(&name))
}

/// Whether a Python file belongs to a test runner, outside which no frame says anything of a site.
pub fn is_harness(file: &str) -> bool {
    ["/_pytest/", "/pluggy/", "/unittest/case.py"].iter().any(|part| file.contains(part))
}
