//! One running Python function, and the strings of its code object.

use std::hash::Hasher;
use std::marker::PhantomData;

use super::layout::{Chain, Layout};
use super::lines;

/// An address in CPython's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Pointer(pub usize);

impl Pointer {
    /// # Safety
    /// This points to a live object that has a `T` at `offset`.
    pub unsafe fn field<T: Copy>(self, offset: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { ((self.0 + offset) as *const T).read_volatile() }
    }

    /// # Safety
    /// This points to a live object that has a pointer at `offset`.
    pub unsafe fn follow(self, offset: usize) -> Option<Self> {
        // SAFETY: the caller's promise.
        Some(Self(unsafe { self.field(offset) })).filter(|pointer| pointer.0 != 0)
    }

    /// # Safety
    /// The bytes live, and do not change, for `'a`.
    unsafe fn bytes<'a>(self, offset: usize, length: usize) -> &'a [u8] {
        // SAFETY: the caller's promise.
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

/// A function that this thread is running. `'call` ends before the hooked call returns to it.
pub struct PythonFrame<'call> {
    layout: &'static Layout,
    code: Pointer,
    /// In code units.
    offset: usize,
    /// An address within the native frame that runs this one; the highest if unknown.
    pub anchor: u64,
    /// Another thread could outlast the call.
    lifetime: PhantomData<(&'call (), *const ())>,
}

impl PythonFrame<'_> {
    /// # Safety
    /// `code` is a code object of that layout, which lives as long as the result does.
    pub(super) unsafe fn new(layout: &'static Layout, code: Pointer, offset: usize) -> Self {
        Self { layout, code, offset, anchor: u64::MAX, lifetime: PhantomData }
    }

    pub fn file(&self) -> Text<'_> {
        // SAFETY: that field is a `str`.
        unsafe { self.text(self.layout.code.file) }
    }

    pub fn function(&self) -> Text<'_> {
        // SAFETY: that field is a `str`.
        unsafe { self.text(self.layout.code.name) }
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
    pub(super) fn hash(&self, hashers: &Hashers, hasher: &mut impl Hasher) {
        let Layout { header, code, .. } = self.layout;
        // SAFETY: the three fields are the code object's `str` and `bytes` objects.
        let hash = |field, compute: &extern "C" fn(usize) -> i64| unsafe {
            let object = Pointer(self.code.field(header + field));
            match object.field::<i64>(header + HASH) {
                -1 => first_time(compute, object),
                kept => kept as u64,
            }
        };
        let names = hash(code.file, &hashers.text) ^ hash(code.name, &hashers.text).rotate_left(21);
        let content = names ^ hash(code.line_table, &hashers.bytes).rotate_left(42);
        let place = (self.first_line() as u64) << 32 ^ self.offset as u64;
        hasher.write_u128(u128::from(content) << 64 | u128::from(place));
    }

    fn first_line(&self) -> i32 {
        // SAFETY: a field of the code object.
        unsafe { self.code.field(self.layout.header + self.layout.code.first_line) }
    }

    fn line_table(&self) -> &[u8] {
        let header = self.layout.header;
        // SAFETY: the code object keeps this `bytes` object alive.
        unsafe {
            let table = Pointer(self.code.field(header + self.layout.code.line_table));
            table.bytes(header + BYTES_DATA, table.field(header + LENGTH))
        }
    }

    /// # Safety
    /// The code object has a `str` in that field.
    unsafe fn text(&self, field: usize) -> Text<'_> {
        let Layout { header, text: layout, .. } = self.layout;
        // SAFETY: the caller's promise, and fields that every `str` has.
        let (object, state, length) = unsafe {
            let object = Pointer(self.code.field(header + field));
            (
                object,
                object.field::<u32>(header + TEXT_STATE),
                object.field::<usize>(header + LENGTH),
            )
        };
        let state = state >> layout.kind_shift;
        let (width, compact, ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
        let (data, offset) = match (compact, ascii) {
            (true, true) => (object, header + layout.ascii_size),
            (true, false) => (object, header + layout.compact_size),
            // SAFETY: a `str` that is not compact has a pointer to its characters there.
            (false, _) => (Pointer(unsafe { object.field(header + layout.compact_size) }), 0),
        };
        Text {
            width: width.max(1),
            // SAFETY: the characters of a `str` that the code object keeps alive.
            units: if data.0 == 0 { &[] } else { unsafe { data.bytes(offset, length * width) } },
        }
    }
}

#[cold]
#[inline(never)]
fn first_time(compute: &extern "C" fn(usize) -> i64, object: Pointer) -> u64 {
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
