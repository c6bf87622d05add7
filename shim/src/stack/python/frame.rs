//! One running Python function, and the strings of its code object.

use std::hash::Hasher;

use super::layout::{Chain, Layout};
use super::lines;

/// An address in CPython's memory that stays valid during the hooked call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Pointer(pub usize);

impl Pointer {
    pub fn field<T: Copy>(self, offset: usize) -> T {
        // SAFETY: pointers come from the thread's own frames, and offsets from its version's layout.
        unsafe { ((self.0 + offset) as *const T).read_volatile() }
    }

    pub fn follow(self, offset: usize) -> Option<Self> {
        Some(Self(self.field(offset))).filter(|pointer| pointer.0 != 0)
    }

    fn bytes<'a>(self, offset: usize, length: usize) -> &'a [u8] {
        // SAFETY: the contents of an immutable object that a running frame keeps alive.
        unsafe { std::slice::from_raw_parts((self.0 + offset) as *const u8, length) }
    }
}

/// In `str` and `bytes` alike.
const LENGTH: usize = 16;
const HASH: usize = 24;
const BYTES_DATA: usize = 32;
const TEXT_STATE: usize = 32;

/// How `str` and `bytes` hash an object, and keep the result in it. Neither needs the GIL.
#[derive(Clone, Copy)]
pub(super) struct Hashers {
    pub text: extern "C" fn(usize) -> i64,
    pub bytes: extern "C" fn(usize) -> i64,
}

pub struct PythonFrame {
    pub(super) layout: &'static Layout,
    pub(super) code: Pointer,
    /// In code units.
    pub(super) offset: usize,
    /// An address within the native frame that runs this one; the highest if unknown.
    pub anchor: u64,
}

impl PythonFrame {
    pub fn file(&self) -> Text<'_> {
        self.text(self.layout.code.file)
    }

    pub fn function(&self) -> Text<'_> {
        self.text(self.layout.code.name)
    }

    pub fn line(&self) -> u32 {
        let decode = match self.layout.chain {
            Chain::FrameObjects { .. } => lines::in_pairs,
            _ => lines::in_locations,
        };
        decode(self.line_table(), self.first_line(), self.offset).unwrap_or(0)
    }

    /// By content, since a freed code object's address, and its strings', come back as another's.
    /// CPython's own hashes are used, since each is computed once and ends with its object.
    #[inline(always)]
    pub(super) fn hash(&self, hashers: Hashers, hasher: &mut impl Hasher) {
        let Layout { header, code, .. } = self.layout;
        let hash = |field, compute: extern "C" fn(usize) -> i64| {
            let object = Pointer(self.code.field(header + field));
            match object.field::<i64>(header + HASH) {
                -1 => first_time(compute, object),
                kept => kept as u64,
            }
        };
        let names = hash(code.file, hashers.text) ^ hash(code.name, hashers.text).rotate_left(21);
        let content = names ^ hash(code.line_table, hashers.bytes).rotate_left(42);
        let place = (self.first_line() as u64) << 32 ^ self.offset as u64;
        hasher.write_u128(u128::from(content) << 64 | u128::from(place));
    }

    fn first_line(&self) -> i32 {
        self.code.field(self.layout.header + self.layout.code.first_line)
    }

    fn line_table(&self) -> &[u8] {
        let header = self.layout.header;
        let table = Pointer(self.code.field(header + self.layout.code.line_table));
        table.bytes(header + BYTES_DATA, table.field(header + LENGTH))
    }

    fn text(&self, field: usize) -> Text<'_> {
        let Layout { header, text: layout, .. } = self.layout;
        let object = Pointer(self.code.field(header + field));
        let state = object.field::<u32>(header + TEXT_STATE) >> layout.kind_shift;
        let (width, compact, ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
        let (data, offset) = match (compact, ascii) {
            (true, true) => (object, header + layout.ascii_size),
            (true, false) => (object, header + layout.compact_size),
            (false, _) => (Pointer(object.field(header + layout.compact_size)), 0),
        };
        let length = object.field::<usize>(header + LENGTH) * width;
        Text {
            width: width.max(1),
            units: if data.0 == 0 { &[] } else { data.bytes(offset, length) },
        }
    }
}

#[cold]
fn first_time(compute: extern "C" fn(usize) -> i64, object: Pointer) -> u64 {
    compute(object.0) as u64
}

/// A `str`: code points of one, two or four bytes each.
#[derive(Hash)]
pub struct Text<'a> {
    width: usize,
    units: &'a [u8],
}

impl Text<'_> {
    pub fn is(&self, ascii: &str) -> bool {
        self.width == 1 && self.units == ascii.as_bytes()
    }

    pub fn text(&self) -> String {
        let points = self
            .units
            .chunks(self.width)
            .map(|unit| unit.iter().rfold(0, |point, byte| point << 8 | u32::from(*byte)));
        points.map(|point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    }
}
