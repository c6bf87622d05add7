//! Names, lines and source text from the files on this machine.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolizer};
use object::read::{Object, ReadCache};

use super::{Lookup, Symbol};
use crate::ledger::Module;

const MAX_SOURCE_FILE: u64 = 4 << 20;
const MAX_SOURCE_CHARACTERS: usize = 200;

#[derive(Default)]
pub struct Machine {
    symbolizer: Symbolizer,
    sources: RefCell<HashMap<String, Vec<String>>>,
}

impl Lookup for Machine {
    fn has(&self, module: &Module) -> bool {
        let file = Path::new(&module.path)
            .is_file()
            .then(|| std::fs::File::open(&module.path).ok())
            .flatten()
            .map(ReadCache::new);
        let found = file.as_ref().and_then(|file| object::File::parse(file).ok()?.build_id().ok());
        found.is_some_and(|id| id.unwrap_or_default() == module.build_id)
    }

    fn symbols(&self, module: &Module, address: u64) -> Vec<Symbol> {
        let source = Source::Elf(Elf::new(&module.path));
        let found = self.symbolizer.symbolize_single(&source, Input::VirtOffset(address));
        let Some(outer) = found.ok().and_then(|found| found.into_sym()) else { return Vec::new() };
        let symbol = |name: &str, place: Option<&CodeInfo>| Symbol {
            function: super::name::readable(name),
            file: place.map(|place| place.to_path().to_string_lossy().into_owned()),
            line: place.and_then(|place| place.line).filter(|line| *line != 0),
        };
        let inlined = outer.inlined.iter().rev();
        let inlined = inlined.map(|inlined| symbol(&inlined.name, inlined.code_info.as_ref()));
        inlined.chain([symbol(&outer.name, outer.code_info.as_deref())]).collect()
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
