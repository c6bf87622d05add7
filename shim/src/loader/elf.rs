//! One loaded object, as its program headers and dynamic section describe it.

use std::ffi::CStr;
use std::ops::Range;
use std::slice;

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};
use object::NativeEndian;
use object::elf::{self, FileHeader64};
use object::read::elf::NoteIterator;

use super::Generation;

pub struct Object<'a>(&'a dl_phdr_info);

impl<'a> Object<'a> {
    pub(super) fn new(info: &'a dl_phdr_info) -> Self {
        Self(info)
    }

    pub fn generation(&self) -> Generation {
        Generation { loads: self.0.dlpi_adds, unloads: self.0.dlpi_subs }
    }

    /// What the loader added to the file's addresses.
    pub fn bias(&self) -> u64 {
        self.0.dlpi_addr
    }

    /// Empty for the executable.
    pub fn path(&self) -> &'a [u8] {
        // SAFETY: the loader's own string.
        unsafe { CStr::from_ptr(self.0.dlpi_name) }.to_bytes()
    }

    pub fn is_ours(&self) -> bool {
        self.contains(Self::is_ours as *const () as u64)
    }

    pub fn contains(&self, address: u64) -> bool {
        self.segments(libc::PT_LOAD).any(|segment| segment.contains(&address))
    }

    pub fn extent(&self) -> Option<Range<u64>> {
        self.segments(libc::PT_LOAD)
            .reduce(|all, one| all.start.min(one.start)..all.end.max(one.end))
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = Range<u64>> {
        // SAFETY: the loader's own array.
        let headers: &[Elf64_Phdr] =
            unsafe { slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.bias().wrapping_add(header.p_vaddr);
            start..start + header.p_memsz
        })
    }

    /// `None` unless all of it is mapped.
    fn bytes(&self, range: Range<u64>) -> Option<&'a [u8]> {
        self.segments(libc::PT_LOAD)
            .find(|load| load.start <= range.start && range.end <= load.end)?;
        let length = range.end.checked_sub(range.start)? as usize;
        // SAFETY: within a segment of an object that is loaded.
        Some(unsafe { slice::from_raw_parts(range.start as *const u8, length) })
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        self.segments(libc::PT_NOTE).filter_map(|range| self.bytes(range)).find_map(|bytes| {
            let notes =
                NoteIterator::<FileHeader64<NativeEndian>>::new(NativeEndian, 4, bytes).ok()?;
            let mut notes = notes.map_while(Result::ok);
            let id = notes.find(|note| {
                note.name() == elf::ELF_NOTE_GNU
                    && note.n_type(NativeEndian) == elf::NT_GNU_BUILD_ID
            })?;
            Some(id.desc())
        })
    }

    /// Where `.eh_frame_hdr` and `.eh_frame` are. The second has no stated end but its segment's.
    pub fn unwind_tables(&self) -> Option<(Range<u64>, Range<u64>)> {
        const RELATIVE_I32: u8 = 0x1b;
        let index = self.segments(libc::PT_GNU_EH_FRAME).next()?;
        let [1, RELATIVE_I32, _, _, offset @ ..] =
            *self.bytes(index.clone())?.first_chunk::<8>()?
        else {
            return None;
        };
        let start = (index.start + 4).wrapping_add_signed(i32::from_ne_bytes(offset).into());
        let segment = self.segments(libc::PT_LOAD).find(|segment| segment.contains(&start))?;
        Some((index, start..segment.end))
    }

    pub fn function(&self, name: &CStr) -> Option<usize> {
        self.function_extent(name).map(|extent| extent.start as usize)
    }

    pub fn function_extent(&self, name: &CStr) -> Option<Range<u64>> {
        self.symbol(name, elf::STT_FUNC)
    }

    pub fn variable(&self, name: &CStr) -> Option<usize> {
        self.symbol(name, elf::STT_OBJECT).map(|extent| extent.start as usize)
    }

    /// The default version of a symbol that this object defines.
    fn symbol(&self, name: &CStr, kind: u8) -> Option<Range<u64>> {
        let symbols = self.table(elf::DT_SYMTAB)? as *const Elf64_Sym;
        let strings = self.table(elf::DT_STRTAB)? as *const libc::c_char;
        let versions = self.table(elf::DT_VERSYM).map(|table| table as *const u16);
        let matching = |index: usize| {
            // SAFETY: the hash table gave the index, and the loader trusts the same tables.
            let (symbol, version) =
                unsafe { (&*symbols.add(index), versions.map_or(0, |table| *table.add(index))) };
            let wanted = symbol.st_shndx != elf::SHN_UNDEF
                && symbol.st_info & 0xf == kind
                && version & elf::VERSYM_HIDDEN == 0
                // SAFETY: as above.
                && unsafe { CStr::from_ptr(strings.add(symbol.st_name as usize)) } == name;
            let start = self.bias().wrapping_add(symbol.st_value);
            wanted.then(|| start..start.wrapping_add(symbol.st_size))
        };
        match self.table(elf::DT_GNU_HASH) {
            Some(table) => gnu_chain(HashTable(table), name).find_map(matching),
            None => sysv_chain(HashTable(self.table(elf::DT_HASH)?), name).find_map(matching),
        }
    }

    fn table(&self, tag: u32) -> Option<u64> {
        let dynamic = self.bytes(self.segments(libc::PT_DYNAMIC).next()?)?;
        let words = dynamic.as_chunks::<8>().0.as_chunks::<2>().0;
        let entries = words.iter().map(|entry| entry.map(u64::from_ne_bytes));
        let [_, address] =
            entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag.into())?;
        // The loader relocates these in place, except where the section is read-only.
        [address, self.bias().wrapping_add(address)].into_iter().find(|at| self.contains(*at))
    }
}

#[derive(Clone, Copy)]
struct HashTable(u64);

impl HashTable {
    fn word(self, index: usize) -> usize {
        // SAFETY: the table's own counts and links keep indices within it.
        unsafe { *(self.0 as *const u32).add(index) as usize }
    }
}

/// The indices of the symbols in `name`'s bucket.
fn gnu_chain(table: HashTable, name: &CStr) -> impl Iterator<Item = usize> {
    let (buckets, first_hashed) = (table.word(0), table.word(1));
    let buckets_at = 4 + 2 * table.word(2);
    let bucket = (elf::gnu_hash(name.to_bytes()) as usize).checked_rem(buckets);
    let first = bucket.map(|bucket| table.word(buckets_at + bucket));
    std::iter::successors(first.filter(|index| *index >= first_hashed.max(1)), move |index| {
        let is_last = table.word(buckets_at + buckets + index - first_hashed) & 1 == 1;
        (!is_last).then_some(index + 1)
    })
}

fn sysv_chain(table: HashTable, name: &CStr) -> impl Iterator<Item = usize> {
    let buckets = table.word(0);
    let bucket = (elf::hash(name.to_bytes()) as usize).checked_rem(buckets);
    let first = bucket.map(|bucket| table.word(2 + bucket));
    std::iter::successors(first, move |index| Some(table.word(2 + buckets + index)))
        .take_while(|index| *index != 0)
}
