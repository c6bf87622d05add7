//! The calling thread's Python frames, read from CPython's memory without the GIL.
//!
//! That is safe because they are the thread's own: none of them can run, return or lose its code
//! object until the hooked call returns.

mod frame;
mod interpreter;
mod layout;
mod lines;

pub use frame::PythonFrame;
pub use interpreter::{Interpreter, MAX_FRAMES};
