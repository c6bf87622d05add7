//! Finds CPython in the process, and walks the calling thread's frames.

use std::ffi::{CStr, c_char, c_int};
use std::hash::{BuildHasher, Hasher};
use std::mem::transmute;

use foldhash::fast::FixedState;

use super::frame::{Hashers, Pointer, PythonFrame};
use super::layout::{self, Chain, Layout};
use crate::loader::Object;
use crate::stack::Bounds;

pub const MAX_FRAMES: usize = 2048;

const OBJECT_TYPE: usize = 8;
const TYPE_HASH: usize = 120;
const OWNED_BY_GENERATOR: u8 = 1;
/// This and higher owners mark frames that run no code of the program's.
const OWNED_BY_INTERPRETER: u8 = 3;
/// In `_Py_DebugOffsets`, at the start of `_PyRuntime`.
const FREE_THREADED_FLAG: usize = 16;

/// None of these functions needs the GIL.
pub struct Symbols {
    this_thread: extern "C" fn() -> usize,
    is_initialized: extern "C" fn() -> c_int,
    version: extern "C" fn() -> *const c_char,
    runtime: Option<usize>,
}

type HashFrames = fn(&Interpreter, &Hashers) -> u64;

/// It runs for each allocation, so it is compiled for each layout.
const HASH_FRAMES: [HashFrames; layout::ALL.len()] = [
    Interpreter::hash_in::<0>,
    Interpreter::hash_in::<1>,
    Interpreter::hash_in::<2>,
    Interpreter::hash_in::<3>,
    Interpreter::hash_in::<4>,
    Interpreter::hash_in::<5>,
    Interpreter::hash_in::<6>,
];

pub struct Interpreter {
    symbols: Symbols,
    layout: Option<&'static Layout>,
    /// Zero if it was not found.
    code_type: usize,
    hashing: Option<(HashFrames, Hashers)>,
    pub version: String,
}

impl Interpreter {
    pub fn symbols(object: &Object) -> Option<Symbols> {
        let this_thread = object.function(c"PyGILState_GetThisThreadState")?;
        let is_initialized = object.function(c"Py_IsInitialized")?;
        let version = object.function(c"Py_GetVersion")?;
        // SAFETY: these are the signatures of the stable API.
        Some(unsafe {
            Symbols {
                this_thread: transmute::<usize, extern "C" fn() -> usize>(this_thread),
                is_initialized: transmute::<usize, extern "C" fn() -> c_int>(is_initialized),
                version: transmute::<usize, extern "C" fn() -> *const c_char>(version),
                runtime: object.variable(c"_PyRuntime"),
            }
        })
    }

    pub fn new(symbols: Symbols) -> Self {
        // SAFETY: it returns a static string.
        let text = unsafe { CStr::from_ptr((symbols.version)()) }.to_string_lossy();
        let version = text.split(' ').next().unwrap_or_default().to_owned();
        // An executable that embeds libpython may have been given its own copy of a variable.
        let variable = |name| crate::loader::visit(|object| object.variable(name));
        // SAFETY: `_PyRuntime` is static, and much longer than this offset in every version.
        let flag = |runtime| unsafe { Pointer(runtime).field::<u64>(FREE_THREADED_FLAG) };
        let is_free_threaded = || symbols.runtime.map(flag) == Some(1);
        let index = layout::of(&version, is_free_threaded);
        let layout = index.map(|index| &layout::ALL[index]);
        // SAFETY: a static type object, and its `tp_hash`.
        let hash_of = |name| unsafe { Pointer(variable(name)?).field(layout?.header + TYPE_HASH) };
        let hashers = Option::zip(hash_of(c"PyUnicode_Type"), hash_of(c"PyBytes_Type"));
        let hashers = hashers.map(|(text, bytes)| Hashers { text, bytes });
        let hashing = index.map(|index| HASH_FRAMES[index]).zip(hashers);
        let (layout, code_type) = (hashing.and(layout), variable(c"PyCode_Type").unwrap_or(0));
        Self { symbols, layout, code_type, hashing, version }
    }

    pub fn is_readable(&self) -> bool {
        self.layout.is_some()
    }

    /// An address in the module that holds the interpreter.
    pub fn address(&self) -> u64 {
        self.symbols.this_thread as usize as u64
    }

    /// Tells apart any two stacks whose frames differ.
    #[inline]
    pub fn hash_frames(&self) -> u64 {
        self.hashing.as_ref().map_or(0, |(hash_frames, hashers)| hash_frames(self, hashers))
    }

    /// Tells apart any two frames whose functions or instructions differ.
    pub fn hash_frame(&self, frame: &PythonFrame) -> u64 {
        let mut hasher = FixedState::default().build_hasher();
        self.hashing.inspect(|(_, hashers)| frame.hash(hashers, &mut hasher));
        hasher.finish()
    }

    fn hash_in<const LAYOUT: usize>(&self, hashers: &Hashers) -> u64 {
        let layout = const { &layout::ALL[LAYOUT] };
        let (mut next, _) = self.innermost(layout).unwrap_or_default();
        let (mut hasher, mut count) = (FixedState::default().build_hasher(), 0);
        while let Some(frame) = next
            && count < MAX_FRAMES
        {
            // SAFETY: it is in the chain that `innermost` began.
            let step = unsafe { self.step(layout, frame) };
            next = step.outer;
            if let Some(running) = step.running {
                running.hash(hashers, &mut hasher);
                count += 1;
            }
        }
        hasher.finish()
    }

    /// Innermost first, or `None` on an unknown version. An interpreter is reached only through the
    /// lease of one hooked call, so the frames cannot outlast that call.
    pub fn frames(&self, bounds: Bounds) -> Option<Vec<PythonFrame<'_>>> {
        let layout = self.layout?;
        let (mut next, mut cframe) = self.innermost(layout).unwrap_or_default();
        let (mut frames, mut unanchored) = (Vec::new(), 0);
        while let Some(frame) = next
            && frames.len() < MAX_FRAMES
        {
            // SAFETY: it is in the chain that `innermost` began.
            let Step { outer, is_entry, running } = unsafe { self.step(layout, frame) };
            next = outer;
            frames.extend(running);
            // A `cframe` is read with care: under greenlets, an outer one may be stale.
            let outer = |offset| bounds.read(cframe + offset).unwrap_or(0);
            let anchor = match layout.chain {
                Chain::EntryFrames { .. } => is_entry.then_some(frame.0 as u64),
                Chain::FrameObjects { .. } => {
                    Some(outer(8)).map(|outer| std::mem::replace(&mut cframe, outer))
                }
                Chain::CFrames => Some(outer(16))
                    .filter(|outer| {
                        bounds.read(outer + 8) == Some(next.map_or(0, |next| next.0 as u64))
                    })
                    .map(|outer| std::mem::replace(&mut cframe, outer)),
            };
            if let Some(anchor @ 1..) = anchor {
                frames[unanchored..].iter_mut().for_each(|frame| frame.anchor = anchor);
                unanchored = frames.len();
            }
        }
        Some(frames)
    }

    /// The innermost frame and `cframe`. At shutdown, CPython frees the states of daemon threads,
    /// but not their frames; so what was read from a state counts only if shutdown had not begun.
    #[inline]
    fn innermost(&self, layout: &Layout) -> Option<(Option<Pointer>, u64)> {
        let running = || ((self.symbols.is_initialized)() != 0).then_some(());
        running()?;
        let state = Some(Pointer((self.symbols.this_thread)())).filter(|state| state.0 != 0)?;
        // SAFETY: this thread's own state, of the version that `layout` describes.
        let current = unsafe { state.follow(layout.current) }?;
        running()?;
        // SAFETY: as above, and the `cframe` that it points to is on this thread's stack.
        let innermost = unsafe {
            match layout.chain {
                Chain::FrameObjects { cframe } => (Some(current), state.field(cframe)),
                Chain::CFrames => (current.follow(8), current.0 as u64),
                Chain::EntryFrames { through_cframe: true } => (current.follow(0), 0),
                Chain::EntryFrames { through_cframe: false } => (Some(current), 0),
            }
        };
        running().map(|()| innermost)
    }

    /// # Safety
    /// `frame` is one of the calling thread's frames, and has that layout.
    #[inline(always)]
    unsafe fn step(&self, layout: &'static Layout, frame: Pointer) -> Step<'_> {
        // SAFETY: the caller's promise. Frames have an owner in the versions that have entry frames.
        unsafe {
            let is_entry = matches!(layout.chain, Chain::EntryFrames { .. })
                && frame.field::<u8>(layout.frame.owner) >= OWNED_BY_INTERPRETER;
            let running = if is_entry { None } else { self.running(layout, frame) };
            Step { outer: frame.follow(layout.frame.previous), is_entry, running }
        }
    }

    /// `None` for a frame that the interpreter itself hides, because its function has not begun.
    ///
    /// # Safety
    /// As for `step`.
    #[inline(always)]
    unsafe fn running(&self, layout: &'static Layout, frame: Pointer) -> Option<PythonFrame<'_>> {
        // SAFETY: the frame keeps alive the object that it runs, and every object has a type.
        let code = unsafe {
            // From 3.14, the low bits of the reference are tags.
            let code = Pointer(frame.follow(layout.frame.code)?.0 & !3);
            (code.field::<usize>(layout.header + OBJECT_TYPE) == self.code_type).then_some(code)?
        };
        // SAFETY: fields of the frame, and of what has just proved to be a code object.
        let offset = unsafe {
            if let Chain::FrameObjects { .. } = layout.chain {
                frame.field::<i32>(layout.frame.instruction).max(0) as isize
            } else {
                let instruction: usize = frame.field(layout.frame.instruction);
                let offset = instruction.wrapping_sub(bytecode(layout, frame, code)) as isize >> 1;
                let first = code.field::<i32>(layout.header + layout.code.first_traceable);
                let is_generator = || frame.field::<u8>(layout.frame.owner) == OWNED_BY_GENERATOR;
                if offset >= first as isize {
                    offset
                } else {
                    is_generator().then(|| offset.max(0))?
                }
            }
        };
        // SAFETY: the frame cannot return, and so keeps its code, while `self` is borrowed.
        Some(unsafe { PythonFrame::new(layout, code, offset as usize) })
    }
}

/// What one frame of the chain says.
struct Step<'call> {
    outer: Option<Pointer>,
    /// It marks where an interpreter loop was entered, and runs no code of the program's.
    is_entry: bool,
    running: Option<PythonFrame<'call>>,
}

/// # Safety
/// `frame` is running the code object `code`, and both have that layout.
#[inline]
unsafe fn bytecode(layout: &Layout, frame: Pointer, code: Pointer) -> usize {
    let shared = layout.header + layout.code.bytecode;
    // SAFETY: the caller's promise. A frame's index is within its code object's array of copies.
    unsafe {
        match layout.frame.bytecode_index.map(|at| frame.field::<i32>(at) as usize) {
            // The array of copies is the field before the bytecode: a length, then pointers.
            Some(index @ 1..) => Pointer(code.field(shared - 8)).field(8 + 8 * index),
            _ => code.0 + shared,
        }
    }
}
