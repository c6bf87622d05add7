//! Registers and entry stubs for the AArch64 procedure call standard.

use framehop::UnwindRegsNative;
use framehop::aarch64::PtrAuthMask;

/// Linux keeps a process below this many bits unless it asks for more. Those above may hold a
/// return address's signature.
const ADDRESS_BITS: u32 = 48;

/// Where unwinding starts. It is valid while the function that took it has not returned.
#[derive(Clone, Copy)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    frame: u64,
    link: u64,
}

impl Registers {
    #[inline(always)]
    pub fn here() -> Self {
        let (pc, sp, frame, link);
        // SAFETY: only reads registers. The outputs are fixed so that none of them can be `x30`.
        unsafe {
            std::arch::asm!(
                "adr x9, .", "mov x10, sp", "mov x11, x29", "mov x12, x30",
                out("x9") pc, out("x10") sp, out("x11") frame, out("x12") link,
                options(nomem, nostack, preserves_flags),
            );
        }
        Self { pc, sp, frame, link }
    }

    pub fn for_unwinding(self) -> UnwindRegsNative {
        let mask = PtrAuthMask((1 << ADDRESS_BITS) - 1);
        UnwindRegsNative::new_with_ptr_auth_mask(mask, self.link, self.sp, self.frame)
    }

    /// The frame register, on which only some steps of unwinding depend.
    pub fn frame_in(state: &UnwindRegsNative) -> u64 {
        state.fp()
    }

    pub fn set_frame_in(state: &mut UnwindRegsNative, frame: u64) {
        state.set_fp(frame);
    }
}

/// Exports `$name`, of up to three integer arguments. It passes them and its return address to
/// `$choose`, then jumps to the function that `$choose` names. No frame of ours remains, so that
/// function sees the program as its caller, and a cancelled thread unwinds as usual.
macro_rules! export_diverted {
    ($name:ident => $choose:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "bti c",
                "stp x29, x30, [sp, #-48]!",
                ".cfi_def_cfa_offset 48", ".cfi_offset x29, -48", ".cfi_offset x30, -40",
                "mov x29, sp",
                "stp x0, x1, [sp, #16]", "str x2, [sp, #32]",
                "mov x3, x30",
                "bl {choose}",
                // A guarded function may be jumped to only through x16 or x17.
                "mov x16, x0",
                "ldp x0, x1, [sp, #16]", "ldr x2, [sp, #32]",
                "ldp x29, x30, [sp], #48",
                ".cfi_def_cfa_offset 0", ".cfi_restore x29", ".cfi_restore x30",
                "br x16",
                ".cfi_endproc",
                choose = sym $choose,
            )
        }
    };
}

/// Exports `$symbol`, a C++ function with no floating-point arguments. It passes the first three to
/// `$choose`, then jumps to the function that `$choose` names. No frame of ours remains, so an
/// exception never meets our unwinder.
macro_rules! export_preceded {
    ($name:ident = $symbol:literal => $choose:path) => {
        #[unsafe(naked)]
        #[unsafe(export_name = $symbol)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "bti c",
                "stp x29, x30, [sp, #-96]!",
                ".cfi_def_cfa_offset 96", ".cfi_offset x29, -96", ".cfi_offset x30, -88",
                "mov x29, sp",
                "stp x0, x1, [sp, #16]", "stp x2, x3, [sp, #32]", "stp x4, x5, [sp, #48]",
                "stp x6, x7, [sp, #64]", "str x8, [sp, #80]",
                "bl {choose}",
                "mov x16, x0",
                "ldp x0, x1, [sp, #16]", "ldp x2, x3, [sp, #32]", "ldp x4, x5, [sp, #48]",
                "ldp x6, x7, [sp, #64]", "ldr x8, [sp, #80]",
                "ldp x29, x30, [sp], #96",
                ".cfi_def_cfa_offset 0", ".cfi_restore x29", ".cfi_restore x30",
                "br x16",
                ".cfi_endproc",
                choose = sym $choose,
            )
        }
    };
}

/// Exports the variadic `$name(first, ...)`, whose other arguments are all pointers. `$target` gets
/// `first` and those as one array: the seven in registers are stored just below those on the stack.
macro_rules! export_variadic {
    ($name:ident => $target:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                "bti c",
                "stp x30, x1, [sp, #-64]!",
                "stp x2, x3, [sp, #16]", "stp x4, x5, [sp, #32]", "stp x6, x7, [sp, #48]",
                "add x1, sp, #8",
                "bl {target}",
                "ldr x30, [sp], #64",
                "ret",
                target = sym $target,
            )
        }
    };
}
