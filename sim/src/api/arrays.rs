//! Calls on arrays.

use crate::args::{In, Out};
use crate::driver::array_shape::{FlatShape, Shape};
use crate::driver::{GRANULARITY, Handle, Ordinal};
use crate::status::{Status, valid};

/// `CUarrayMapInfo`.
#[repr(C)]
struct MapInfo {
    _resource_type: u32,
    array: Handle,
    is_tail: u32,
    _padding: u32,
    part: [u32; 8],
    operation: u32,
    _handle_type: u32,
    memory: Handle,
    _rest: [u64; 3],
}

impl MapInfo {
    /// Leaves out the padding, and the end of the union, which a mip tail does not set.
    fn region(&self) -> [u32; 9] {
        let unset = |index| self.is_tail == 1 && matches!(index, 1 | 6 | 7);
        std::array::from_fn(|index| match self.part.get(index) {
            Some(_) if unset(index) => 0,
            Some(&word) => word,
            None => self.is_tail,
        })
    }
}

calls! {
    with d;
    cuArrayCreate @ 2000 fn(out: Out<Handle>, shape: In<FlatShape<u32>>)
        => out.fill(|| d.create_array(shape.get()?.widened(), None));
    cuArrayCreate_v2 @ 3020 fn(out: Out<Handle>, shape: In<FlatShape>)
        => out.fill(|| d.create_array(shape.get()?.widened(), None));
    cuArray3DCreate @ 2000 fn(out: Out<Handle>, shape: In<Shape<u32>>)
        => out.fill(|| d.create_array(shape.get()?.widened(), None));
    cuArray3DCreate_v2 @ 3020 fn(out: Out<Handle>, shape: In<Shape>)
        => out.fill(|| d.create_array(shape.get()?, None));
    cuArrayGetDescriptor_v2 @ 3020 fn(out: Out<FlatShape>, array: Handle)
        => out.set(d.array_shape(array)?.flat());
    cuArray3DGetDescriptor_v2 @ 3020 fn(out: Out<Shape>, array: Handle)
        => out.set(d.array_shape(array)?);
    cuArrayDestroy @ 2000 fn(array: Handle) => d.destroy_array(array);
    cuMipmappedArrayCreate @ 5000 fn(out: Out<Handle>, shape: In<Shape>, levels: u32)
        => out.fill(|| d.create_array(shape.get()?, Some(levels)));
    cuMipmappedArrayGetLevel @ 5000 fn(out: Out<Handle>, array: Handle, level: u32)
        => out.fill(|| d.array_level(array, level));
    cuMipmappedArrayDestroy @ 5000 fn(array: Handle) => d.destroy_mipmapped_array(array);
    cuArrayGetMemoryRequirements @ 11060, cuMipmappedArrayGetMemoryRequirements @ 11060
        fn(out: Out<[u64; 4]>, array: Handle, _device: Ordinal)
        => out.set([d.array_requirement(array)?, GRANULARITY, 0, 0]);
    cuMemMapArrayAsync @ 11010, cuMemMapArrayAsync_ptsz @ 11010
        fn(list: In<MapInfo>, count: u32, stream: Handle) => {
        d.uncaptured_stream(stream)?;
        valid(count > 0)?;
        list.list(count as usize)?.iter().try_for_each(|info| match info.operation {
            1 => d.map_array(info.array, info.region(), Some(info.memory)),
            2 => d.map_array(info.array, info.region(), None),
            _ => Err(Status::INVALID_VALUE),
        })
    };
}
