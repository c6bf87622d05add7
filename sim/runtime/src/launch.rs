//! One empty kernel stands for all, so that a capture gets its nodes.

use std::ptr::null_mut;

use crate::args::{Handle, Passed};
use crate::context::enter_context;
use crate::driver::Slot;
use crate::status::Result;

pub fn empty_kernel() -> Result<Passed> {
    static KERNEL: Slot = Slot::new();
    KERNEL.get(|| {
        // The simulator loads any image, and finds a kernel of any name in it.
        let (text, none): (_, Passed) = (c"empty".as_ptr(), null_mut());
        let (mut library, mut kernel) = (none, none);
        driver!(cuLibraryLoadData(&raw mut library, text, none, none, 0u32, none, none, 0u32))?;
        driver!(cuLibraryGetKernel(&raw mut kernel, library, text)).map(|()| kernel)
    })
}

pub fn launch_in(stream: Handle) -> Result {
    enter_context()?;
    let (kernel, one, none): (_, u32, Passed) = (empty_kernel()?, 1, null_mut());
    driver!(cuLaunchKernel(kernel, one, one, one, one, one, one, 0u32, stream, none, none))
}
