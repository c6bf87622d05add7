//! The C library's functions that we stand in front of.

mod endings;
mod environment;
mod exec;
pub mod follow;
mod shell;
mod symbols;

pub use environment::set_variable;

/// Finds the real functions now, so that no signal handler or forked child has to.
pub fn resolve() {
    for next in [symbols::NEXT, environment::NEXT, endings::NEXT, exec::NEXT, shell::NEXT]
        .into_iter()
        .flatten()
    {
        next.permanent();
    }
}

/// Declares the functions behind a file's exports, and lists them as its `NEXT`.
macro_rules! next_functions {
    ($($name:ident = $symbol:literal;)*) => {
        $(static $name: crate::loader::Next = crate::loader::Next::new($symbol);)*
        pub static NEXT: &[&crate::loader::Next] = &[$(&$name),*];
    };
}
use next_functions;

/// Calls the function behind an export. The caller vouches for the arguments.
macro_rules! call_next {
    ($next:expr, ($($argument:expr => $type:ty),*) -> $result:ty) => {
        std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> $result>($next.permanent())($($argument),*)
    };
}
use call_next;
