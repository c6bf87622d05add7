//! The exported calls, as tables. A table opens with what its calls need first.

/// Rows with a body of their own.
macro_rules! calls {
    ($prepare:expr; $($($name:ident),+: fn $args:tt => $body:expr;)*) => {
        $($(calls!(@function $name $args $prepare, $body);)+)*
    };
    (@function $name:ident ($($arg:ident: $type:ty),*) $prepare:expr, $body:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name($($arg: $type),*) -> i32 {
            $crate::status::code_of(|| $prepare.and_then(|()| $body))
        }
    };
}

/// Rows whose arguments go to a driver call as they are.
macro_rules! forward {
    ($prepare:expr; $($($name:ident),+ => $target:ident($($arg:ident: $type:ty),*);)*) => {
        calls! { $prepare; $($($name),+: fn($($arg: $type),*) => driver!($target($($arg),*));)* }
    };
}

mod copies;
mod devices;
mod errors;
mod graphs;
mod kernels;
mod memory;
mod pools;
mod refused;
mod streams;
