//! Stand-ins for NVIDIA's math libraries, as tables. A call that would compute launches the empty
//! kernel. How much memory the real libraries take is not documented, so these take none, and ask
//! their callers for no workspace.
//!
//! Calls that need no card, such as those that name an error, are left to the real library.

/// Rows with a body of their own. The table opens with the library's status for any failure.
/// A `_` stands for an integer or a pointer that makes no difference. Such arguments at the end are
/// left out.
macro_rules! library {
    ($failure:expr; $($($name:ident),+: fn $args:tt => $body:expr;)*) => {
        $($(library!(@function stringify!($name), $failure, $args, $body);)+)*
    };
    (@function $name:expr, $failure:expr, ($($arg:tt $(: $type:ty)?),*), $body:expr) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            extern "C" fn call($($arg: library!(@type $($type)?)),*) -> i32 {
                $crate::libraries::status_of($failure, || $body)
            }
        };
    };
    (@type) => { usize };
    (@type $type:ty) => { $type };
}

/// As [`library`], for calls that come in several precisions: `"cublas" [S D] [gemm_v2]` stands for
/// `cublasSgemm_v2` and `cublasDgemm_v2`.
macro_rules! precisions {
    ($failure:expr, $prefix:literal; $($($letters:tt $stems:tt),+: fn $args:tt => $body:expr;)*) => {
        $($(precisions!(@letters $failure, $prefix $letters $stems $args $body);)+)*
    };
    (@letters $failure:expr, $prefix:literal [$($letter:ident)+] $stems:tt $args:tt $body:expr) => {
        $(precisions!(@stems $failure, $prefix $letter $stems $args $body);)+
    };
    (@stems $failure:expr, $prefix:literal $letter:ident [$($stem:ident)+] $args:tt $body:expr) => {
        $(library!(
            @function concat!($prefix, stringify!($letter), stringify!($stem)), $failure, $args, $body
        );)+
    };
}

mod cublas;
mod cudnn;
mod cufft;
mod cusolver;
mod recurrent;
mod session;

use crate::status::Result;

/// Unlike the runtime's calls, these leave `cudaGetLastError` alone.
fn status_of(failure: i32, call: impl FnOnce() -> Result) -> i32 {
    call().map_or(failure, |()| 0)
}
