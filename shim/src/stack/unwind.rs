//! Unwinds the native stack, and notes which words of it decided the outcome.
//!
//! Those are the return addresses, and each saved frame register by which a caller's frame was
//! found. Most code uses that register for its own data, so the other saved values must not count.

use arrayvec::ArrayVec;
use framehop::{CacheNative, FrameAddress, MayAllocateDuringUnwind, UnwindRegsNative, Unwinder};

use super::{Bounds, Snapshot};
use crate::arch::Registers;

pub const MAX_FRAMES: usize = 8192;
/// The address of a clue that is the frame register as unwinding began.
pub const REGISTER: u64 = 0;

/// An address on the stack, and the word that was there.
pub type Clue = (u64, u64);

pub struct NativeFrame {
    /// Within the calling instruction.
    pub address: u64,
    /// The frame's locals lie below this.
    pub top: u64,
}

#[derive(Default)]
pub struct Unwinding {
    rules: CacheNative<MayAllocateDuringUnwind>,
    pub frames: Vec<NativeFrame>,
    /// Each one's address follows from those before it.
    pub clues: Vec<Clue>,
}

struct Step {
    caller: Option<u64>,
    state: UnwindRegsNative,
    reads: ArrayVec<Clue, 8>,
    /// It read nothing but the thread's own stack, and `reads` has it all.
    is_plain: bool,
}

impl Unwinding {
    /// Fills the frames and the clues, and says whether the stack can be known again by those.
    pub fn run(&mut self, snapshot: &Snapshot, registers: Registers, bounds: Bounds) -> bool {
        self.frames.clear();
        self.clues.clear();
        let (mut state, mut is_plain) = (registers.for_unwinding(), true);
        // Where the frame register came from, unless the clues already decide it.
        let mut source = Some(REGISTER);
        let mut next = Some(FrameAddress::from_instruction_pointer(registers.pc));
        while let Some(address) = next
            && self.frames.len() < MAX_FRAMES
        {
            let frame = Registers::frame_in(&state);
            // Any other value that would pass for a frame shows whether the step uses the register.
            let other = state.sp() + if frame == state.sp() { 16 } else { 0 };
            let mut altered = state;
            Registers::set_frame_in(&mut altered, other);
            let [step, trial] =
                [state, altered].map(|from| self.step(snapshot, address, from, bounds));
            let [restored, in_trial] = [&step, &trial].map(|it| Registers::frame_in(&it.state));
            let is_kept = (restored, in_trial) == (frame, other);
            let is_alike = (step.caller, step.state.sp(), &step.reads)
                == (trial.caller, trial.state.sp(), &trial.reads);
            if !(is_alike && (is_kept || restored == in_trial)) {
                self.clues.extend(source.take().map(|source| (source, frame)));
            }
            if !is_kept {
                source = step.source_of(restored);
            }
            self.clues.extend(step.reads.iter().filter(|(at, _)| is_kept || Some(*at) != source));
            is_plain &= step.is_plain;
            state = step.state;
            self.frames
                .push(NativeFrame { address: address.address_for_lookup(), top: state.sp() });
            next = step.caller.and_then(FrameAddress::from_return_address);
        }
        is_plain
    }

    fn step(
        &mut self,
        snapshot: &Snapshot,
        address: FrameAddress,
        mut state: UnwindRegsNative,
        bounds: Bounds,
    ) -> Step {
        let (mut reads, mut is_plain) = (ArrayVec::new(), true);
        let mut read = |at| {
            let word = bounds.read(at);
            is_plain &= bounds.contains(at) && reads.try_push((at, word.unwrap_or(0))).is_ok();
            word.ok_or(())
        };
        let caller =
            snapshot.unwinder.unwind_frame(address, &mut state, &mut self.rules, &mut read);
        Step { caller: caller.ok().flatten(), state, reads, is_plain }
    }
}

impl Step {
    /// The one word that gave the frame register its value, and did nothing else.
    fn source_of(&self, frame: u64) -> Option<u64> {
        let mut equal = self.reads.iter().filter(|(_, word)| *word == frame);
        let (at, _) = equal.next().filter(|_| equal.next().is_none())?;
        (self.caller? != frame && self.state.sp() != frame).then_some(*at)
    }
}
