//! What is known of one block, and the changes that a block goes through.

use std::ops::Range;

use gputrace_format::{Kind, Time};

use super::BlockId;
use crate::ledger::{DeviceId, NameId, Owner, ProcessId, StackRef};
use crate::units::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockKind {
    Allocation(Kind),
    /// One of PyTorch's tensors, within a segment that is an allocation.
    Tensor,
    /// A rise in what the opaque pool of that name says is in use.
    Counted(NameId),
    /// What a pool has reserved and is not using. Its size changes.
    Cache,
    /// No call says what a context costs, so its block has no bytes.
    Context,
    /// Memory from outside the run, or an object that only keeps other blocks alive.
    External,
}

/// Which of PyTorch's two figures a block counts in. A stream-ordered tensor counts in both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TorchShare {
    pub allocated: bool,
    pub reserved: bool,
}

impl TorchShare {
    pub const NONE: Self = Self { allocated: false, reserved: false };
    pub const TENSOR: Self = Self { allocated: true, reserved: false };
}

#[derive(Clone, Copy, Debug)]
pub struct BlockInfo {
    /// The process that made the block.
    pub process: ProcessId,
    /// `None` for pinned host memory.
    pub device: Option<DeviceId>,
    pub bytes: Bytes,
    pub kind: BlockKind,
    pub torch: TorchShare,
    /// Its address, or its handle if it has none.
    pub address: u64,
    pub stack: StackRef,
    pub thread: u32,
    pub born: Time,
    pub owner: Option<Owner>,
}

impl BlockInfo {
    #[inline(always)]
    pub fn new(process: ProcessId, kind: BlockKind, born: Time, owner: Option<Owner>) -> Self {
        let (bytes, torch, stack) = Default::default();
        Self {
            process,
            device: None,
            bytes,
            kind,
            torch,
            address: 0,
            stack,
            thread: 0,
            born,
            owner,
        }
    }

    pub fn extent(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes.0)
    }

    #[inline(always)]
    pub fn is_managed(&self) -> bool {
        self.kind == BlockKind::Allocation(Kind::Managed)
    }

    /// Whether PyTorch took the block from the driver, to hand it out as tensors.
    #[inline(always)]
    pub fn is_segment(&self) -> bool {
        self.allocated_on().is_some()
            && self.torch == TorchShare { allocated: false, reserved: true }
    }

    /// Whether it is a tensor, or an allocation on a GPU or the host that is no segment.
    #[inline(always)]
    pub fn is_in_use(&self) -> bool {
        match self.kind {
            BlockKind::Tensor => true,
            BlockKind::Allocation(_) => !self.is_segment(),
            _ => false,
        }
    }

    /// The device, if a test is judged by the block: it is in use, and no mere part of a pool.
    #[inline(always)]
    pub fn in_use_on(&self) -> Option<DeviceId> {
        match self.kind {
            BlockKind::Tensor | BlockKind::Counted(_) => self.device,
            _ => self.allocated_on().filter(|_| !self.is_segment()),
        }
    }

    /// The device, if the block counts among that device's allocations.
    #[inline(always)]
    pub fn allocated_on(&self) -> Option<DeviceId> {
        self.device.filter(|_| matches!(self.kind, BlockKind::Allocation(_)))
    }
}

#[derive(Clone, Copy)]
pub struct Change {
    pub block: BlockId,
    pub info: BlockInfo,
    pub step: Step,
    /// The run's allocations on the block's GPU just after the change, and those that are surely in
    /// its memory. One record can make several changes.
    pub held: Bytes,
    pub resident: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Made,
    /// The GPU has the block back. The process `by` let go of it last, and surely held it at `held`.
    Freed {
        by: ProcessId,
        held: Time,
    },
    /// A block that is resized or becomes a segment is counted out as it was, and in as it is.
    CountedOut,
    CountedIn,
    /// A tensor has lost the memory beneath it, or has it again. Views are not told of these two.
    Unmapped,
    Remapped,
}

impl Change {
    /// Whether the block's bytes are added to the totals, and not taken from them.
    #[inline(always)]
    pub fn adds(&self) -> bool {
        matches!(self.step, Step::Made | Step::CountedIn | Step::Remapped)
    }
}
