//! A hooked entry point, and the macro that makes one from a row of the table.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::loader::Next;

/// How many different functions one entry point can stand for: the driver's, and other preloads'.
pub const ROUTES: usize = 6;

pub struct Hook {
    /// Its symbol, and the function behind our export of it.
    pub next: Next,
    /// The first CUDA version in which a look-up gives this signature.
    pub since: i32,
    /// For each route, the function that the real look-up returned.
    pub real: [AtomicUsize; ROUTES],
    pub wrappers: fn() -> [usize; ROUTES],
}

impl Hook {
    pub fn symbol(&self) -> &'static str {
        self.next.name.to_str().unwrap_or_default()
    }

    /// The name without its suffixes, as `cuGetProcAddress` takes it.
    pub fn name(&self) -> &'static str {
        self.symbol().split('_').next().unwrap_or_default()
    }

    pub fn is_per_thread(&self) -> bool {
        self.symbol().ends_with("_ptsz")
    }

    /// A function that records, and calls `real`. `None` if every route is taken.
    pub fn wrap(&self, real: usize) -> Option<usize> {
        let claims = |route: &AtomicUsize| {
            route.compare_exchange(0, real, AcqRel, Acquire).err().is_none_or(|held| held == real)
        };
        Some((self.wrappers)()[self.real.iter().position(claims)?])
    }
}

/// Each row gives a signature, the symbols that have it with their first versions, and its meaning.
macro_rules! hooks {
    ($call:ident; $($($symbol:ident @ $since:literal),+ fn $arguments:tt => $meaning:expr;)*) => {
        $($(hooks!(@one $call $symbol $since $arguments $meaning);)+)*
        pub static HOOKS: &[&Hook] = &[$($(&$symbol::HOOK),+),*];
    };
    (@one $call:ident $symbol:ident $since:literal ($($argument:ident: $type:ty),*) $meaning:expr) => {
        #[allow(non_snake_case, clippy::too_many_arguments)]
        mod $symbol {
            use super::*;

            pub static HOOK: Hook = Hook {
                next: Next::new(match CStr::from_bytes_with_nul(concat!(stringify!($symbol), "\0").as_bytes()) {
                    Ok(name) => name,
                    Err(_) => unreachable!(),
                }),
                since: $since,
                real: [const { AtomicUsize::new(0) }; ROUTES],
                wrappers: || {
                    [routed::<0>, routed::<1>, routed::<2>, routed::<3>, routed::<4>, routed::<5>]
                        .map(|wrapper: Signature| wrapper as usize)
                },
            };

            type Signature = unsafe extern "C" fn($($type),*) -> CuResult;

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $symbol($($argument: $type),*) -> CuResult {
                HOOK.next.current().map_or(NOT_FOUND, |real| run(real, $($argument),*))
            }

            unsafe extern "C" fn routed<const ROUTE: usize>($($argument: $type),*) -> CuResult {
                run(HOOK.real[ROUTE].load(Acquire), $($argument),*)
            }

            #[inline(never)]
            fn run(address: usize, $($argument: $type),*) -> CuResult {
                // SAFETY: the look-up gave this function for this signature, and the arguments are
                // the program's own.
                let real = || unsafe { std::mem::transmute::<usize, Signature>(address)($($argument),*) };
                match Inside::enter() {
                    Some(inside) => {
                        let $call = Call { hook: &HOOK, address, real: &real, inside };
                        $meaning
                    }
                    None => real(),
                }
            }
        }
    };
}
pub(super) use hooks;
