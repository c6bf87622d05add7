//! The bytes of an array's elements. The driver pads them by an amount that no call reports.

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Descriptor<T> {
    extent: [T; 2],
    format: u32,
    channels: u32,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Descriptor3d<T> {
    extent: [T; 3],
    format: u32,
    channels: u32,
    flags: u32,
}

pub struct Shape {
    extent: [u64; 3],
    pub format: u32,
    channels: u32,
    flags: u32,
}

impl<T: Into<u64>> From<Descriptor<T>> for Shape {
    fn from(Descriptor { extent: [width, height], format, channels }: Descriptor<T>) -> Self {
        Self { extent: [width.into(), height.into(), 0], format, channels, flags: 0 }
    }
}

impl<T: Into<u64>> From<Descriptor3d<T>> for Shape {
    fn from(Descriptor3d { extent, format, channels, flags }: Descriptor3d<T>) -> Self {
        Self { extent: extent.map(Into::into), format, channels, flags }
    }
}

/// Its depth counts layers or faces, which do not shrink from level to level.
const LAYERED_OR_CUBEMAP: u32 = 0x01 | 0x04;
/// Its memory is mapped in later, from handles that are counted already.
const SPARSE_OR_DEFERRED: u32 = 0x40 | 0x80;

impl Shape {
    /// `None` for a format that we do not know.
    pub fn bytes(&self, levels: u32) -> Option<u64> {
        if self.flags & SPARSE_OR_DEFERRED != 0 {
            return Some(0);
        }
        let (bits, block) = self.bits_and_block()?;
        let [width, height, depth] = self.extent;
        let layered = self.flags & LAYERED_OR_CUBEMAP != 0;
        let longest = width.max(height).max(if layered { 0 } else { depth }).max(1);
        let level_bytes = |level: u32| {
            let side = |length: u64| (length >> level).max(1);
            let depth = if layered { depth.max(1) } else { side(depth) };
            let padded = |length: u64| side(length).div_ceil(block).saturating_mul(block);
            [padded(width), padded(height), depth].into_iter().fold(bits, u64::saturating_mul) / 8
        };
        Some(
            (0..levels.clamp(1, longest.ilog2() + 1)).map(level_bytes).fold(0, u64::saturating_add),
        )
    }

    /// The bits for an element, and the side of the squares in which elements are stored.
    fn bits_and_block(&self) -> Option<(u64, u64)> {
        let channels = u64::from(self.channels);
        Some(match self.format {
            0x01 | 0x08 => (8 * channels, 1),
            0x02 | 0x09 | 0x10 => (16 * channels, 1),
            0x03 | 0x0a | 0x20 => (32 * channels, 1),
            // Normalized integers, whose channels are part of the format.
            0xc0 | 0xc6 => (8, 1),
            0xc1 | 0xc3 | 0xc7 | 0xc9 => (16, 1),
            0xc2 | 0xc4 | 0xc8 | 0xca | 0x50 => (32, 1),
            0xc5 | 0xcb => (64, 1),
            // Block-compressed: BC1 and BC4, then the rest.
            0x91 | 0x92 | 0x97 | 0x98 => (4, 4),
            0x93..=0x96 | 0x99..=0x9e => (8, 4),
            // Video, with subsampled colour.
            0xb0 | 0x53 | 0x59 => (12, 1),
            0xa2 | 0xa5 | 0x51 | 0x55 | 0x5b => (16, 1),
            0x9f | 0xa1 | 0xb2 | 0xb4 | 0x54 | 0x57 | 0x5a | 0x5d => (24, 1),
            0xa3 | 0xa4 | 0xa6..=0xa9 | 0x52 | 0x56 | 0x5c => (32, 1),
            0xb3 | 0xb5 | 0x58 | 0x5e => (48, 1),
            0xb1 => (64, 1),
            _ => return None,
        })
    }
}
