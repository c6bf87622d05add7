//! The blocks that took the most room for the longest, so that an instant can name its lines of code.

use gputrace_format::Time;

use crate::ledger::{BlockInfo, BlockKind, DeviceId, ProcessId, SpanId, StackRef};
use crate::units::Bytes;

const KEPT: usize = 20_000;
/// A briefer lifetime counts as this long, since the block that makes a spike is worth naming.
const SHORTEST_NANOS: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    pub process: ProcessId,
    pub device: DeviceId,
    pub bytes: Bytes,
    pub is_tensor: bool,
    pub is_segment: bool,
    pub stack: StackRef,
    pub span: Option<SpanId>,
    pub born: Time,
    /// `None` while it lives.
    pub freed: Option<Time>,
    /// Bytes times nanoseconds.
    area: u128,
}

#[derive(Clone, Default)]
pub struct Lifetimes {
    kept: Vec<Lifetime>,
    /// No lifetime of this area or less can be among the largest.
    floor: u128,
}

impl Lifetimes {
    #[inline]
    pub fn offer(&mut self, info: &BlockInfo, device: DeviceId, now: Time, is_freed: bool) {
        let nanos = now.0.saturating_sub(info.born.0).max(SHORTEST_NANOS);
        let area = u128::from(info.bytes.0) * u128::from(nanos);
        if area > self.floor {
            self.kept.push(Lifetime {
                process: info.process,
                device,
                bytes: info.bytes,
                is_tensor: info.kind == BlockKind::Tensor,
                is_segment: info.is_segment(),
                stack: info.stack,
                span: info.owner.as_ref().filter(|by| !by.is_ambiguous).map(|by| by.span),
                born: info.born,
                freed: is_freed.then_some(now),
                area,
            });
            if self.kept.len() >= 2 * KEPT {
                self.trim();
            }
        }
    }

    /// Oldest first.
    pub fn largest(mut self) -> Vec<Lifetime> {
        self.trim();
        self.kept.sort_by_key(|block| (block.born, block.process, block.bytes, block.stack));
        self.kept
    }

    fn trim(&mut self) {
        if self.kept.len() > KEPT {
            let rank = |block: &Lifetime| std::cmp::Reverse((block.area, block.born));
            self.floor = self.kept.select_nth_unstable_by_key(KEPT, rank).1.area;
            self.kept.truncate(KEPT);
        }
    }
}
