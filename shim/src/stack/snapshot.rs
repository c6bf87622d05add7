//! What we need of the loaded objects, copied out, and taken anew whenever they change.

use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use arrayvec::ArrayVec;
use foldhash::quality::FixedState;
use framehop::{ExplicitModuleSectionInfo, MayAllocateDuringUnwind, Unwinder, UnwinderNative};
use gputrace_format::{ModuleId, Record};

use super::python::Interpreter;
use crate::cuda::Queries;
use crate::loader::{self, Generation, Object};

#[derive(Default)]
pub struct Snapshot {
    pub(super) generation: Generation,
    /// By address.
    modules: Vec<Module>,
    paths: Vec<u8>,
    pub(super) unwinder: UnwinderNative<&'static [u8], MayAllocateDuringUnwind>,
    pub(super) python: Option<Interpreter>,
    pub(super) workspace_code: Option<Range<u64>>,
    pub(super) dropout_code: Option<Range<u64>>,
    pub driver: Queries,
}

pub(super) struct Module {
    pub id: ModuleId,
    pub bias: u64,
    pub is_ours: bool,
    extent: Range<u64>,
    path: Range<usize>,
    build_id: ArrayVec<u8, 32>,
    unwind_tables: Option<(Range<u64>, Range<u64>)>,
}

impl Snapshot {
    /// Whether anything had changed.
    pub(super) fn refresh(&mut self) -> bool {
        if self.generation == loader::generation() {
            return false;
        }
        // A visit cannot allocate, so it starts over with more room if it runs out.
        while self.copy_modules().is_none() {
            self.modules.reserve(self.modules.capacity() + 64);
            self.paths.reserve(self.paths.capacity() + 8192);
        }
        self.modules.sort_unstable_by_key(|module| module.extent.start);
        self.unwinder = UnwinderNative::new();
        for module in &self.modules {
            self.unwinder.add_module(module.for_unwinding());
        }
        self.python = loader::visit(Interpreter::symbols).map(Interpreter::new);
        self.workspace_code = loader::visit(crate::pytorch::workspace_code);
        self.dropout_code = loader::visit(crate::pytorch::dropout_code);
        self.driver = Queries::find();
        true
    }

    fn copy_modules(&mut self) -> Option<()> {
        self.modules.clear();
        self.paths.clear();
        let overflow = loader::visit(|object| {
            self.generation = object.generation();
            let start = self.paths.len();
            let path = start..start + object.path().len();
            if self.modules.len() == self.modules.capacity() || path.end > self.paths.capacity() {
                return Some(());
            }
            self.paths.extend_from_slice(object.path());
            self.modules.extend(Module::new(object, path));
            None
        });
        overflow.is_none().then_some(())
    }

    pub(super) fn module_at(&self, address: u64) -> Option<&Module> {
        let after = self.modules.partition_point(|module| module.extent.start <= address);
        self.modules[..after].last().filter(|module| module.extent.contains(&address))
    }

    pub fn has_readable_python(&self) -> bool {
        self.python.as_ref().is_some_and(Interpreter::is_readable)
    }

    /// The addresses of the module that holds CPython.
    pub fn interpreter(&self) -> Option<Range<u64>> {
        Some(self.module_at(self.python.as_ref()?.address())?.extent.clone())
    }

    pub(super) fn describe(&self, module: &Module) -> Record {
        let path = Path::new(OsStr::from_bytes(&self.paths[module.path.clone()]));
        // The loader's name may be empty, or relative to a directory that the program has left.
        let mapped = (!path.is_absolute()).then(|| mapped_file(module.extent.start)).flatten();
        let path = mapped.unwrap_or_else(|| path.to_string_lossy().into_owned());
        Record::Module { id: module.id, path, build_id: module.build_id.to_vec() }
    }
}

fn mapped_file(address: u64) -> Option<String> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        range.contains(&address).then(|| Some(line[line.find('/')?..].to_owned()))?
    })
}

impl Module {
    fn new(object: &Object, path: Range<usize>) -> Option<Self> {
        let build_id: ArrayVec<_, 32> =
            object.build_id().and_then(|id| id.try_into().ok()).unwrap_or_default();
        Some(Self {
            id: ModuleId(FixedState::default().hash_one((object.path(), &build_id))),
            bias: object.bias(),
            is_ours: object.is_ours(),
            extent: object.extent()?,
            unwind_tables: object.unwind_tables(),
            path,
            build_id,
        })
    }

    fn for_unwinding(&self) -> framehop::Module<&'static [u8]> {
        // SAFETY: the unwinder reads a module's tables only for an address in it that is on the
        // calling thread's stack, right after a refresh, so the module is loaded.
        let bytes = |range: &Range<u64>| unsafe {
            std::slice::from_raw_parts(range.start as *const u8, (range.end - range.start) as usize)
        };
        let in_file = |range: &Range<u64>| {
            range.start.wrapping_sub(self.bias)..range.end.wrapping_sub(self.bias)
        };
        let (index, frames) = self.unwind_tables.clone().unzip();
        let sections = ExplicitModuleSectionInfo {
            eh_frame_hdr: index.as_ref().map(bytes),
            eh_frame_hdr_svma: index.as_ref().map(in_file),
            eh_frame: frames.as_ref().map(bytes),
            eh_frame_svma: frames.as_ref().map(in_file),
            ..Default::default()
        };
        framehop::Module::new(String::new(), self.extent.clone(), self.bias, sections)
    }
}
