//! Stacks, interned across processes, and the sites that they group into.

mod frames;
mod libraries;
mod places;
mod purpose;

use std::ops::{Index, Range};
use std::path::Path;
use std::sync::Arc;

use foldhash::{HashMap, HashSet, HashSetExt};
use gputrace_format::{CodeId, Frame, ModuleId, StackId};

use super::{FrameRef, ModuleRef, PlaceId, SiteId, StackRef, Table};
use frames::{FrameKind, Frames};
pub use frames::{RawFrame, is_harness, is_installed, is_users_python, library_rank};
pub use libraries::Library;
use places::{Approach, Places};
pub use places::{PlaceName, file_name};
pub use purpose::{Composition, Purpose};

/// How many of the innermost native frames tell sites apart.
const ALLOCATOR_FRAMES: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: String,
    pub build_id: Vec<u8>,
}

#[derive(Clone)]
pub struct Stack {
    /// Innermost first, without the interpreter's own native frames.
    pub frames: Arc<[FrameRef]>,
    pub site: SiteId,
    pub place: PlaceId,
    pub approach: Approach,
    pub library: Option<Library>,
    /// The library for which a framework was making state that it keeps, in a bounded amount.
    pub state_for: Option<&'static str>,
    pub purpose: Purpose,
    /// For a gradient, the Python stack of the operation that it belongs to.
    pub forward: Option<StackRef>,
}

/// The little that every allocation and free asks of its stack. It is kept apart from the rest, so
/// that thousands of stacks fit the processor's cache.
#[derive(Clone, Copy)]
pub struct Digest {
    pub site: SiteId,
    pub is_pytorch: bool,
    /// A test or fixture called into the stack's place.
    pub has_caller: bool,
    pub purpose: Purpose,
}

pub struct Stacks {
    digests: Table<StackRef, Digest>,
    pub modules: Table<ModuleRef, Module>,
    pub frames: Frames,
    all: Table<StackRef, Stack>,
    module_ids: HashMap<Module, ModuleRef>,
    stack_ids: HashMap<Arc<[FrameRef]>, StackRef>,
    /// By the backward stack and the forward one.
    gradient_ids: HashMap<(StackRef, StackRef), StackRef>,
    site_ids: HashMap<Vec<FrameRef>, SiteId>,
    places: Places,
    /// The pools that the program has declared: the name of each, and a part of a file's path.
    declared_pools: Vec<(String, String)>,
    /// By the name of the file that each was compiled as.
    cells: HashMap<String, Cell>,
}

/// A cell of a notebook.
#[derive(Default)]
pub struct Cell {
    pub number: u32,
    /// The source of those lines that are in stacks.
    pub lines: HashMap<u32, String>,
}

/// What one log's ids mean.
#[derive(Default)]
pub struct Definitions {
    /// The module whose frames the Python frames stand for.
    pub interpreter: Option<ModuleId>,
    pub workspace_code: Option<(ModuleId, Range<u64>)>,
    pub dropout_code: Option<(ModuleId, Range<u64>)>,
    modules: HashMap<ModuleId, ModuleRef>,
    code: HashMap<CodeId, (Arc<str>, Arc<str>)>,
    frames: HashMap<Frame, FrameRef>,
    stacks: HashMap<StackId, StackRef>,
}

impl Definitions {
    pub fn define_code(&mut self, id: CodeId, directory: &str, file: &str, function: &str) {
        let directory = if file.starts_with('<') { "" } else { directory };
        let file = Path::new(directory).join(file);
        self.code.insert(id, (file.to_string_lossy().into(), function.into()));
    }

    /// The empty stack, if the log has not defined it.
    #[inline]
    pub fn stack(&self, id: StackId) -> StackRef {
        self.stacks.get(&id).copied().unwrap_or_default()
    }
}

impl Default for Stacks {
    fn default() -> Self {
        let mut stacks = Self {
            digests: Table::default(),
            modules: Table::default(),
            all: Table::default(),
            module_ids: HashMap::default(),
            stack_ids: HashMap::default(),
            gradient_ids: HashMap::default(),
            site_ids: HashMap::default(),
            places: Places::default(),
            frames: Frames::default(),
            cells: HashMap::default(),
            declared_pools: Vec::new(),
        };
        stacks.intern(&[], None, false);
        stacks
    }
}

impl Index<StackRef> for Stacks {
    type Output = Stack;

    fn index(&self, id: StackRef) -> &Stack {
        &self.all[id]
    }
}

impl Stacks {
    pub fn values(&self) -> impl Iterator<Item = &Stack> {
        self.all.values()
    }

    /// Innermost first.
    pub fn frames_of(&self, stack: StackRef) -> impl DoubleEndedIterator<Item = &RawFrame> + Clone {
        self.all[stack].frames.iter().map(|id| &self.frames[*id])
    }

    pub(super) fn define_module(&mut self, log: &mut Definitions, id: ModuleId, module: Module) {
        let entry = self.module_ids.entry(module.clone());
        log.modules.insert(id, *entry.or_insert_with(|| self.modules.push(module)));
    }

    pub(super) fn define(&mut self, log: &mut Definitions, id: StackId, frames: &[Frame]) {
        let has_python = frames.iter().any(|frame| matches!(frame, Frame::Python { .. }));
        let interpreter = log.interpreter.filter(|_| has_python);
        let passes = |code: &Option<(ModuleId, Range<u64>)>| {
            frames.iter().any(|frame| match (frame, code) {
                (Frame::Native { module, address }, Some((holder, code))) => {
                    module == holder && code.contains(address)
                }
                _ => false,
            })
        };
        let kept = [("cuBLAS", &log.workspace_code), ("cuDNN", &log.dropout_code)];
        let state_for = kept.into_iter().find(|(_, code)| passes(code)).map(|(library, _)| library);
        let shown = frames.iter().filter(
            |frame| !matches!(frame, Frame::Native { module, .. } if Some(*module) == interpreter),
        );
        let mut known = Vec::with_capacity(frames.len());
        known.extend(shown.filter_map(|frame| {
            log.frames.get(frame).copied().or_else(|| self.define_frame(log, *frame))
        }));
        let stack = self.intern(&known, state_for, log.interpreter.is_some());
        log.stacks.insert(id, stack);
    }

    /// `None` if the log has not defined the frame's module or function.
    #[cold]
    fn define_frame(&mut self, log: &mut Definitions, frame: Frame) -> Option<FrameRef> {
        let raw = match frame {
            Frame::Native { module, address } => {
                RawFrame::Native { module: *log.modules.get(&module)?, address }
            }
            Frame::Python { code, line } => {
                let (file, function) = log.code.get(&code)?.clone();
                RawFrame::Python { file, function, line }
            }
            Frame::Generated => RawFrame::Generated,
            Frame::Truncated => RawFrame::Truncated,
        };
        Some(*log.frames.entry(frame).or_insert(self.frames.intern(raw, &self.modules)))
    }

    /// The new stack has the site and the place of `backward`, so no verdict depends on `forward`.
    pub(super) fn define_gradient(&mut self, log: &mut Definitions, ids: [StackId; 3]) {
        let [id, backward, forward] = ids;
        let (mut stack, forward) = (log.stack(backward), log.stack(forward));
        if self.all[stack].purpose == Purpose::Gradients {
            stack = *self.gradient_ids.entry((stack, forward)).or_insert_with(|| {
                self.digests.push(self.digests[stack]);
                self.all.push(Stack { forward: Some(forward), ..self.all[stack].clone() })
            });
        }
        log.stacks.insert(id, stack);
    }

    fn intern(
        &mut self,
        frames: &[FrameRef],
        state_for: Option<&'static str>,
        in_python: bool,
    ) -> StackRef {
        if let Some(known) = self.stack_ids.get(frames) {
            return *known;
        }
        let marker = state_for.map(|_| self.frames.intern(RawFrame::Generated, &self.modules));
        let (table, inside) = (&self.frames, self.frames.inside_runner(frames));
        let python = |keep: fn(&FrameKind) -> bool| -> Vec<FrameRef> {
            let mut lines: Vec<_> =
                inside.iter().copied().filter(|id| keep(table.kind(*id))).collect();
            // Recursion makes no new site.
            let mut seen = HashSet::with_capacity(lines.len());
            lines.retain(|id| seen.insert(*id));
            lines
        };
        let library = Library::deciding(frames.iter().filter_map(|id| table.kind(*id).library));
        let mut lines = python(|kind| kind.is_users_python);
        if lines.is_empty() {
            let libraries = python(|kind| kind.is_python && !kind.is_pytorch).into_iter();
            lines.extend(libraries.min_by_key(|id| table[*id].python_file().map(library_rank)));
        }
        // The backward pass runs on a thread with no Python frames, through a stack for each operator.
        if lines.is_empty() && !(in_python && library == Some(Library::PyTorch)) {
            lines.extend(frames);
        }
        // One Python line can reach several allocators, such as PyTorch's and cuBLAS's own.
        let native = table.inside_python(frames).iter().copied();
        // PyTorch's own frames differ by operator, which would make a model many sites.
        let depth = match library {
            Some(Library::PyTorch) => 0,
            // Weights, KV cache and compute buffers all come through the same innermost frames.
            Some(Library::OpaquePool("ggml")) => usize::MAX,
            _ => ALLOCATOR_FRAMES,
        };
        let allocator: Vec<_> = native.take(depth).chain(marker).collect();
        // A generated line is not shown as the site, but still tells two sites apart.
        let site = self.site([&allocator[..], &lines, &python(|kind| kind.is_generated)].concat());
        let (place, approach) =
            self.places.locate(&self.frames, frames, library, &allocator, &lines);
        let state_for = state_for.or_else(|| self.plan_cache_of(frames, library));
        let (is_pytorch, has_caller) =
            (library == Some(Library::PyTorch), approach.caller.is_some());
        let is_tensors = in_python && library == Some(Library::PyTorch) && state_for.is_none();
        let purpose = if is_tensors { self.purpose_of(frames) } else { Purpose::Other };
        self.digests.push(Digest { site, is_pytorch, has_caller, purpose });
        let frames = Arc::<[_]>::from(frames);
        let stack = Stack {
            frames: frames.clone(),
            site,
            place,
            approach,
            library,
            state_for,
            purpose,
            forward: None,
        };
        let id = self.all.push(stack);
        self.stack_ids.insert(frames, id);
        id
    }

    #[inline]
    pub fn digest(&self, stack: StackRef) -> Digest {
        self.digests[stack]
    }

    pub(super) fn name_cell(&mut self, file: String, number: u32, lines: Vec<(u32, String)>) {
        let cell = self.cells.entry(file).or_default();
        cell.number = number;
        cell.lines.extend(lines);
    }

    pub fn cell(&self, file: &str) -> Option<&Cell> {
        self.cells.get(file)
    }

    pub fn place_name(&self, stack: StackRef) -> &PlaceName {
        &self.places[self.all[stack].place]
    }

    fn site(&mut self, lines: Vec<FrameRef>) -> SiteId {
        let next = self.site_ids.len().into();
        *self.site_ids.entry(lines).or_insert(next)
    }
}
