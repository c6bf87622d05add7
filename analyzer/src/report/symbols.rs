//! Names, lines and source text for stacks, from the files on this machine.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolizer};

use object::read::{Object, ReadCache};

use super::{Frame, Origin};
use crate::ledger::{Module, ModuleRef, RawFrame, StackRef, Stacks, is_harness, is_users_python};

const MAX_SOURCE_FILE: u64 = 4 << 20;
const MAX_SOURCE_CHARACTERS: usize = 200;
/// Native code under these paths is not the user's own.
const INSTALLED: [&str; 10] = [
    "/site-packages/",
    "/dist-packages/",
    "/lib/python3",
    "/.cargo/",
    "/rustc/",
    "/usr/lib",
    "/usr/include/",
    "/usr/local/cuda",
    "/libcuda",
    "/libgputrace",
];

#[derive(Default)]
pub struct Symbols {
    symbolizer: Symbolizer,
    frames: RefCell<HashMap<(ModuleRef, u64), Vec<Frame>>>,
    usable: RefCell<HashMap<ModuleRef, bool>>,
    sources: RefCell<HashMap<String, Vec<String>>>,
    /// Libraries that are missing here, or are another build than the run's.
    pub unresolved: RefCell<BTreeSet<String>>,
}

impl Symbols {
    pub fn origin(&self, stacks: &Stacks, stack: StackRef) -> Origin {
        let mut frames = Vec::new();
        let mut is_inside = true;
        for raw in &stacks.all[stack].frames {
            is_inside &= !raw.python_file().is_some_and(is_harness);
            let first = frames.len();
            match raw {
                RawFrame::Native { module, address } => {
                    frames.extend(self.native(stacks, *module, *address))
                }
                RawFrame::Python { file, function, line } => {
                    let line = Some(*line).filter(|line| *line != 0);
                    frames.push(self.frame(
                        function,
                        Some(file.to_string()),
                        line,
                        None,
                        is_users_python(file),
                    ));
                }
                RawFrame::Generated => {
                    frames.push(self.frame("[generated code]", None, None, None, false))
                }
                RawFrame::Truncated => {
                    frames.push(self.frame("[deeper frames omitted]", None, None, None, false))
                }
            }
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
            .and_then(|(file, line)| self.source(file, line));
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
        let mut known = self.frames.borrow_mut();
        let frames = known.entry((id, address)).or_insert_with(|| {
            let is_usable =
                *self.usable.borrow_mut().entry(id).or_insert_with(|| self.is_same_build(module));
            is_usable.then(|| self.symbolize(module, address)).flatten().unwrap_or_else(|| {
                let name = module.path.rsplit('/').next().unwrap_or_default();
                vec![self.frame(
                    &format!("{name}+{address:#x}"),
                    None,
                    None,
                    Some(&module.path),
                    is_users_native(&module.path),
                )]
            })
        });
        frames.clone()
    }

    fn is_same_build(&self, module: &Module) -> bool {
        let file = Path::new(&module.path)
            .is_file()
            .then(|| std::fs::File::open(&module.path).ok())
            .flatten()
            .map(ReadCache::new);
        let found = file.as_ref().and_then(|file| object::File::parse(file).ok()?.build_id().ok());
        let is_same = found.is_some_and(|id| id.unwrap_or_default() == module.build_id);
        if !is_same && module.path.starts_with('/') {
            self.unresolved.borrow_mut().insert(module.path.clone());
        }
        is_same
    }

    /// The functions that were inlined at the address, innermost first, and then the one that has it.
    fn symbolize(&self, module: &Module, address: u64) -> Option<Vec<Frame>> {
        let source = Source::Elf(Elf::new(&module.path));
        let symbol = self
            .symbolizer
            .symbolize_single(&source, Input::VirtOffset(address))
            .ok()?
            .into_sym()?;
        let frame = |name: &str, place: Option<&CodeInfo>| {
            let file = place.map(|place| place.to_path().to_string_lossy().into_owned());
            let is_users =
                is_users_native(&module.path) && file.as_deref().is_none_or(is_users_native);
            let line = place.and_then(|place| place.line).filter(|line| *line != 0);
            self.frame(name, file, line, Some(&module.path), is_users)
        };
        let inlined = symbol
            .inlined
            .iter()
            .rev()
            .map(|inlined| frame(&inlined.name, inlined.code_info.as_ref()));
        Some(inlined.chain([frame(&symbol.name, symbol.code_info.as_deref())]).collect())
    }

    fn source(&self, file: &str, line: u32) -> Option<String> {
        let mut sources = self.sources.borrow_mut();
        let lines = sources.entry(file.to_owned()).or_insert_with(|| {
            let is_source = Path::new(file)
                .metadata()
                .is_ok_and(|found| found.is_file() && found.len() <= MAX_SOURCE_FILE);
            let bytes = is_source.then(|| std::fs::read(file).ok()).flatten().unwrap_or_default();
            let shorten = |line: &str| line.trim().chars().take(MAX_SOURCE_CHARACTERS).collect();
            encoding_rs::UTF_8.decode(&bytes).0.lines().map(shorten).collect()
        });
        lines.get(line as usize - 1).cloned()
    }
}

fn is_users_native(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_system = path.starts_with("/lib")
        || ["libffi", "libpython", "libc.so", "libstdc++"]
            .iter()
            .any(|start| name.starts_with(start));
    !is_system && !INSTALLED.iter().any(|part| path.contains(part))
}
