//! Result codes, and each thread's last error.

use std::cell::Cell;

/// A `cudaError_t` other than success. The driver's codes have the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(i32);

pub type Result<T = ()> = std::result::Result<T, Status>;

impl Status {
    pub const INVALID_VALUE: Self = Self(1);
    pub const INSUFFICIENT_DRIVER: Self = Self(35);
    pub const NEEDS_NEWER_DRIVER: Self = Self(36);
    pub const MISSING_CONFIGURATION: Self = Self(52);
    pub const INVALID_DEVICE: Self = Self(101);
    pub const NOT_READY: Self = Self(600);
    pub const NOT_SUPPORTED: Self = Self(801);
}

thread_local! {
    pub static LAST_ERROR: Cell<i32> = const { Cell::new(0) };
}

pub fn result_of(code: i32) -> Result {
    if code == 0 { Ok(()) } else { Err(Status(code)) }
}

/// Runs a call and gives its C result.
pub fn code_of(call: impl FnOnce() -> Result) -> i32 {
    let Err(status) = call() else { return 0 };
    if status != Status::NOT_READY {
        LAST_ERROR.set(status.0);
    }
    status.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_error_outlasts_success_and_unfinished_work() {
        assert_eq!([2, 0, 600].map(|code| code_of(|| result_of(code))), [2, 0, 600]);
        assert_eq!(LAST_ERROR.get(), 2);
    }
}
