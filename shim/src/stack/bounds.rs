//! Which memory an unwinder may read. Bad unwind data must not crash the program.

use std::cell::OnceCell;
use std::mem::MaybeUninit;

use crate::cancellation;

thread_local! {
    /// The lowest and highest address of this thread's own stack.
    static OWN: OnceCell<(u64, u64)> = const { OnceCell::new() };
}

#[derive(Clone, Copy)]
pub struct Bounds {
    sp: u64,
    /// The top of the stack, or `sp` on a fiber's or a signal's, whose size is unknown.
    top: u64,
    /// How much is known to be free below `sp`.
    pub room: u64,
}

impl Bounds {
    #[inline]
    pub fn above(sp: u64) -> Self {
        let (bottom, top) = OWN.with(|own| *own.get_or_init(|| own_stack().unwrap_or_default()));
        if (bottom..top).contains(&sp) {
            Self { sp, top, room: sp - bottom }
        } else {
            Self { sp, top: sp, room: 0 }
        }
    }

    #[inline]
    pub fn contains(self, address: u64) -> bool {
        (self.sp..self.top).contains(&address) && address.is_multiple_of(8)
    }

    #[inline]
    pub fn top(self) -> u64 {
        self.top
    }

    pub fn read(self, address: u64) -> Option<u64> {
        // SAFETY: an aligned word, on our live stack or vouched for by the kernel.
        (self.contains(address) || (address.is_multiple_of(8) && is_readable(address)))
            .then(|| unsafe { (address as *const u64).read_volatile() })
    }
}

#[cold]
#[inline(never)]
fn own_stack() -> Option<(u64, u64)> {
    let _cancellation = cancellation::Postponed::now();
    let mut attributes = MaybeUninit::uninit();
    let (mut bottom, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only after they were filled in.
    unsafe {
        (libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0)
            .then_some(())?;
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut bottom, &mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    Some((bottom as u64, bottom as u64 + size as u64))
}

/// The kernel reads a new signal mask before it checks the operation, and so tells a bad address
/// from a bad operation. Every sandbox allows this call.
fn is_readable(address: u64) -> bool {
    // SAFETY: the operation is invalid, so nothing changes.
    let result = unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1, address, 0usize, 8usize) };
    address != 0
        && result == -1
        && std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}
