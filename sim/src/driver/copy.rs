//! Copying and filling.

use super::graph::{MEMCPY_NODE, MEMSET_NODE, Operation};
use super::{Address, Driver, Handle};
use crate::status::{Result, Status, valid};

/// A longer copy or fill is checked whole but stops here, so that clearing a card costs little RAM.
const LONGEST: u64 = 64 << 20;

/// As wide as the widest scalar.
static ZEROES: [u8; 8] = [0; 8];

impl Driver {
    /// Checks that the range starts in device or pinned memory. A capture may name memory that only
    /// a launch will allocate.
    pub fn expect_known(&self, address: Address, bytes: u64) -> Result {
        let planned = || {
            self.nodes.values().any(|node| match &node.operation {
                Operation::Alloc(it) => {
                    address >= it.home.start
                        && address.saturating_add(bytes) <= it.home.start + it.bytes
                }
                _ => false,
            })
        };
        valid(bytes == 0 || self.containing(address).is_ok() || planned())
    }

    /// Where the contents at `address` are, and how many of `bytes` are there in one piece. An
    /// address that the driver does not know is the program's own memory.
    fn locate(&self, address: Address, bytes: u64, write: bool) -> (*mut u8, u64) {
        let Ok((start, allocation)) = self.containing(address) else {
            return (address as _, bytes);
        };
        let (block, offset) = (&allocation.block, address - start);
        let bytes = bytes.min(allocation.bytes - offset);
        if block.is_host_accessible() {
            return (address as _, bytes);
        }
        if write {
            block.note_write(offset, bytes);
        }
        ((block.contents() + offset) as _, bytes)
    }

    fn is_only_on_card(&self, address: Address) -> bool {
        self.containing(address).is_ok_and(|(_, allocation)| !allocation.block.is_host_accessible())
    }

    /// A range may run on from one mapping into the next, but not out of any other allocation.
    fn check_range(&self, address: Address, bytes: u64) -> Result {
        let end = address.checked_add(bytes).ok_or(Status::INVALID_VALUE)?;
        match self.containing(address) {
            _ if bytes == 0 => Ok(()),
            Ok((start, allocation)) if end <= start + allocation.bytes => Ok(()),
            Ok(_) => self.mappings_covering(address, bytes).map(drop),
            Err(_) => valid(address != 0),
        }
    }

    pub fn copy(&mut self, to: Address, from: Address, bytes: u64, stream: Handle) -> Result {
        if self.record_if_capturing(stream, MEMCPY_NODE)? {
            return Ok(());
        }
        self.check_range(to, bytes).and(self.check_range(from, bytes))?;
        let is_hidden = self.zeroes_scalars
            && bytes <= ZEROES.len() as u64
            && self.is_only_on_card(from)
            && !self.is_only_on_card(to);
        let (mut done, bytes) = (0, bytes.min(LONGEST));
        while done < bytes {
            let (source, piece) = self.locate(from + done, bytes - done, false);
            let source = if is_hidden { ZEROES.as_ptr() } else { source };
            let (target, piece) = self.locate(to + done, piece, true);
            // SAFETY: each side is memory of ours, or memory that the caller vouches for.
            unsafe { std::ptr::copy(source, target, piece as usize) };
            done += piece;
        }
        Ok(())
    }

    /// Each side is its first row's address and its pitch.
    pub fn copy_rows(
        &mut self,
        [to, from]: [(Address, u64); 2],
        width: u64,
        height: u64,
        stream: Handle,
    ) -> Result {
        valid(height <= 1 || width <= to.1.min(from.1))?;
        if self.record_if_capturing(stream, MEMCPY_NODE)? {
            return Ok(());
        }
        (0..height.min(LONGEST.div_ceil(width.max(1))))
            .try_for_each(|row| self.copy(to.0 + row * to.1, from.0 + row * from.1, width, stream))
    }

    pub fn fill(&mut self, to: Address, pattern: &[u8], count: u64, stream: Handle) -> Result {
        if self.record_if_capturing(stream, MEMSET_NODE)? {
            return Ok(());
        }
        let bytes = count.saturating_mul(pattern.len() as u64);
        valid(to.is_multiple_of(pattern.len() as u64))?;
        self.expect_known(to, bytes).and(self.check_range(to, bytes))?;
        let (mut done, bytes) = (0, bytes.min(LONGEST));
        while done < bytes {
            let (target, piece) = self.locate(to + done, bytes - done, true);
            // SAFETY: the piece lies within one allocation, live or planned, and so in a mapping of
            // ours.
            let target = unsafe { std::slice::from_raw_parts_mut(target, piece as usize) };
            target.iter_mut().zip(pattern.iter().cycle()).for_each(|(byte, new)| *byte = *new);
            done += piece;
        }
        Ok(())
    }
}
