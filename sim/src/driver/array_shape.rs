//! An array's descriptor, and the bytes that it asks for.

use crate::status::{Result, Status, valid};

const LAYERED: u32 = 0x01;
const CUBEMAP: u32 = 0x04;
const SPARSE: u32 = 0x40;
const DEFERRED_MAPPING: u32 = 0x80;

/// `CUDA_ARRAY3D_DESCRIPTOR`. The first version has 32-bit extents.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape<Extent = u64> {
    pub extents: [Extent; 3],
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
}

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FlatShape<Extent = u64> {
    extents: [Extent; 2],
    format: u32,
    channels: u32,
}

impl<Extent: Into<u64>> FlatShape<Extent> {
    pub fn widened(self) -> Shape {
        let [width, height] = self.extents.map(Into::into);
        Shape {
            extents: [width, height, 0],
            format: self.format,
            channels: self.channels,
            flags: 0,
        }
    }
}

impl Shape<u32> {
    pub fn widened(self) -> Shape {
        let Self { extents, format, channels, flags } = self;
        Shape { extents: extents.map(u64::from), format, channels, flags }
    }
}

impl Shape {
    pub fn flat(self) -> FlatShape {
        let Self { extents: [width, height, _], format, channels, .. } = self;
        FlatShape { extents: [width, height], format, channels }
    }

    /// Whether its memory is mapped in later, from VMM.
    pub fn is_hollow(self) -> bool {
        self.flags & (SPARSE | DEFERRED_MAPPING) != 0
    }

    pub fn is_sparse(self) -> bool {
        self.flags & SPARSE != 0
    }

    fn has_layers(self) -> bool {
        self.flags & (LAYERED | CUBEMAP) != 0
    }

    /// At least one, and no more than it takes to get down to one element.
    pub fn clamp_levels(self, levels: u32) -> u32 {
        let shrinking = &self.extents[..if self.has_layers() { 2 } else { 3 }];
        levels.clamp(1, shrinking.iter().fold(1, |a, &b| b.max(a)).ilog2() + 1)
    }

    pub fn level(self, level: u32) -> Self {
        let mut extents = self.extents.map(|it| if it == 0 { 0 } else { (it >> level).max(1) });
        if self.has_layers() {
            extents[2] = self.extents[2];
        }
        Self { extents, ..self }
    }

    pub fn bytes(self, levels: u32) -> Result<u64> {
        let [width, height, depth] = self.extents;
        valid(width > 0 && (height > 0 || depth == 0 || self.has_layers()))?;
        let bits = self.element_bits()?;
        (0..levels).try_fold(0u64, |sum, level| {
            let extents = self.level(level).extents;
            let bits = extents.iter().try_fold(bits, |bits, &it| bits.checked_mul(it.max(1)));
            bits.and_then(|bits| sum.checked_add(bits.div_ceil(8))).ok_or(Status::INVALID_VALUE)
        })
    }

    /// By `CUarray_format`. For compressed and subsampled formats this is an average.
    fn element_bits(self) -> Result<u64> {
        let per_channel = |bits| {
            valid(matches!(self.channels, 1 | 2 | 4)).map(|()| bits * u64::from(self.channels))
        };
        Ok(match self.format {
            0x01 | 0x08 => per_channel(8)?,
            0x02 | 0x09 | 0x10 => per_channel(16)?,
            0x03 | 0x0a | 0x20 => per_channel(32)?,
            0x91 | 0x92 | 0x97 | 0x98 => 4,
            0x93..=0x96 | 0x99..=0x9e | 0xc0 | 0xc6 => 8,
            0x53 | 0x59 | 0xb0 => 12,
            0x51 | 0x55 | 0x5b | 0xa2 | 0xa5 | 0xc1 | 0xc3 | 0xc7 | 0xc9 => 16,
            0x54 | 0x57 | 0x5a | 0x5d | 0x9f | 0xa1 | 0xb2 | 0xb4 => 24,
            0x50 | 0x52 | 0x56 | 0x5c | 0xa3 | 0xa4 | 0xa6..=0xa9 | 0xc2 | 0xc4 | 0xc8 | 0xca => 32,
            0x58 | 0x5e | 0xb3 | 0xb5 => 48,
            0xb1 | 0xc5 | 0xcb => 64,
            _ => return Err(Status::INVALID_VALUE),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floats(extents: [u64; 3], flags: u32) -> Shape {
        Shape { extents, format: 0x20, channels: 2, flags }
    }

    #[test]
    fn levels_halve_every_extent_but_the_layers() {
        assert_eq!(floats([100, 0, 0], 0).bytes(1), Ok(800));
        assert_eq!(floats([4, 2, 4], 0).bytes(3), Ok((32 + 4 + 1) * 8));
        assert_eq!(floats([4, 2, 4], LAYERED).bytes(3), Ok((32 + 8 + 4) * 8));
        assert_eq!(floats([4, 2, 64], LAYERED).clamp_levels(99), 3);
    }

    #[test]
    fn impossible_shapes_are_invalid() {
        for extents in [[0, 1, 1], [4, 0, 4], [u64::MAX, 2, 0]] {
            assert_eq!(floats(extents, 0).bytes(1), Err(Status::INVALID_VALUE));
        }
    }
}
