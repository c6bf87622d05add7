//! Keeps `pthread_cancel` from acting within our work. The standard library's file functions are
//! cancellation points, and a cancellation that unwinds through Rust aborts the process.

use std::ffi::c_int;

const DISABLE: c_int = 1;

unsafe extern "C" {
    safe fn pthread_setcancelstate(state: c_int, before: &mut c_int) -> c_int;
}

/// When it is dropped, a pending cancellation waits for the program's next cancellation point.
pub struct Postponed(c_int);

impl Postponed {
    #[inline]
    pub fn now() -> Self {
        let mut before = 0;
        pthread_setcancelstate(DISABLE, &mut before);
        Self(before)
    }
}

impl Drop for Postponed {
    #[inline]
    fn drop(&mut self) {
        pthread_setcancelstate(self.0, &mut 0);
    }
}
