//! Registers and entry stubs for the System V x86-64 convention.

use framehop::UnwindRegsNative;

/// Where unwinding starts. It is valid while the function that took it has not returned.
#[derive(Clone, Copy)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    frame: u64,
}

impl Registers {
    #[inline(always)]
    pub fn here() -> Self {
        let (pc, sp, frame);
        // SAFETY: only reads registers. The outputs are fixed so that none of them can be `rbp`.
        unsafe {
            std::arch::asm!(
                "lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
                out("rax") pc, out("rcx") sp, out("rdx") frame,
                options(nomem, nostack, preserves_flags),
            );
        }
        Self { pc, sp, frame }
    }

    pub fn for_unwinding(self) -> UnwindRegsNative {
        UnwindRegsNative::new(self.pc, self.sp, self.frame)
    }

    /// The frame register, on which only some steps of unwinding depend.
    pub fn frame_in(state: &UnwindRegsNative) -> u64 {
        state.bp()
    }

    pub fn set_frame_in(state: &mut UnwindRegsNative, frame: u64) {
        state.set_bp(frame);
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
                "endbr64",
                "mov rcx, [rsp]",
                "sub rsp, 24",
                ".cfi_adjust_cfa_offset 24",
                "mov [rsp], rdi", "mov [rsp + 8], rsi", "mov [rsp + 16], rdx",
                "call {choose}",
                "mov rdi, [rsp]", "mov rsi, [rsp + 8]", "mov rdx, [rsp + 16]",
                "add rsp, 24",
                ".cfi_adjust_cfa_offset -24",
                "jmp rax",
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
                "endbr64",
                "sub rsp, 56",
                ".cfi_adjust_cfa_offset 56",
                "mov [rsp], rdi", "mov [rsp + 8], rsi", "mov [rsp + 16], rdx",
                "mov [rsp + 24], rcx", "mov [rsp + 32], r8", "mov [rsp + 40], r9",
                "call {choose}",
                "mov rdi, [rsp]", "mov rsi, [rsp + 8]", "mov rdx, [rsp + 16]",
                "mov rcx, [rsp + 24]", "mov r8, [rsp + 32]", "mov r9, [rsp + 40]",
                "add rsp, 56",
                ".cfi_adjust_cfa_offset -56",
                "jmp rax",
                ".cfi_endproc",
                choose = sym $choose,
            )
        }
    };
}

/// Exports the variadic `$name(first, ...)`, whose other arguments are all pointers. `$target` gets
/// `first` and those as one array: the five in registers are stored just below those on the stack.
macro_rules! export_variadic {
    ($name:ident => $target:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                "endbr64",
                "pop r11",
                "push r9", "push r8", "push rcx", "push rdx", "push rsi",
                "mov rsi, rsp",
                "push r11",
                "call {target}",
                "pop r11",
                "add rsp, 40",
                "push r11",
                "ret",
                target = sym $target,
            )
        }
    };
}
