//! The exported driver calls, as tables.
//!
//! A row lists the symbols that share one signature, each with the version from which
//! `cuGetProcAddress` chooses it. Every symbol becomes a function of its own, and an entry in the
//! file's `CALLS`. In a symbol that ends in `_ptsz` or `_ptds`, the null stream is the thread's
//! own.

/// `with d` gives each row the locked driver; `unlocked` rows work before `cuInit`.
macro_rules! calls {
    (with $d:ident; $($rows:tt)*) => { calls!(@rows [$d] $($rows)*); };
    (unlocked; $($rows:tt)*) => { calls!(@rows [] $($rows)*); };
    (@rows $d:tt $($($name:ident @ $since:literal),+ fn $args:tt => $body:expr;)*) => {
        $($(calls!(@function $d $name $args $body);)+)*

        pub const CALLS: &[$crate::api::Call] = &[$($($crate::api::Call {
            symbol: stringify!($name),
            since: $since,
            function: $name as *const (),
        },)+)*];
    };
    (@function $d:tt $name:ident ($($arg:ident: $type:ty),*) $body:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name($($arg: $type),*) -> i32 {
            // Keeps the optimiser from folding symbols with equal bodies into one address.
            std::hint::black_box(stringify!($name));
            if let Some(twin) = $crate::twin::of($name as *const ()) {
                type Signature = extern "C" fn($($type),*) -> i32;
                // SAFETY: it is this very function, in another copy of this library.
                return unsafe { std::mem::transmute::<*const (), Signature>(twin) }($($arg),*);
            }
            $crate::status::code_of(|| calls!(@run $d $name $body))
        }
    };
    (@run [] $name:ident $body:expr) => { $body };
    (@run [$d:ident] $name:ident $body:expr) => {
        $crate::driver::process::with_driver(
            const { $crate::api::is_per_thread(stringify!($name)) },
            |$d| { let _ = &$d; $body },
        )
    };
}

mod arrays;
mod contexts;
mod copies;
mod devices;
mod graphs;
pub mod lookup;
mod memory;
mod modules;
mod pools;
mod refused;
mod slots;
mod streams;
mod vmm;

pub struct Call {
    symbol: &'static str,
    since: i32,
    function: *const (),
}

const TABLES: &[&[Call]] = &[
    lookup::CALLS,
    devices::CALLS,
    contexts::CALLS,
    memory::CALLS,
    copies::CALLS,
    streams::CALLS,
    pools::CALLS,
    vmm::CALLS,
    arrays::CALLS,
    graphs::CALLS,
    modules::CALLS,
    refused::CALLS,
];

const fn is_per_thread(symbol: &str) -> bool {
    matches!(symbol.as_bytes(), [.., b'_', b'p', b't', _, _])
}
