//! Calls that load, describe and launch code. Trailing arguments that make no difference are left out.

use crate::args::{In, Out};
use crate::driver::Handle;
use crate::driver::device::MULTIPROCESSORS;
use crate::status::{Result, valid};

/// `CUlaunchConfig`.
#[repr(C)]
struct LaunchConfig {
    _geometry: [u32; 7],
    stream: Handle,
    attributes: In<LaunchAttribute>,
    attribute_count: u32,
}

/// `CUlaunchAttribute`.
#[repr(C)]
struct LaunchAttribute {
    id: u32,
    _padding: u32,
    value: [u32; 16],
}

/// `CUtensorMap`. Only a kernel reads one.
type TensorMap = [u64; 16];

const LAZY_LOADING: u32 = 2;
const CLUSTER_DIMENSION: u32 = 4;
const MAX_THREADS_PER_MULTIPROCESSOR: i32 = 2048;
const MAX_BLOCKS_PER_MULTIPROCESSOR: i32 = 32;

calls! {
    with d;
    cuModuleLoad @ 2000, cuModuleLoadData @ 2000, cuModuleLoadDataEx @ 2010, cuModuleLoadFatBinary @ 2000
        fn(out: Out<Handle>, image: u64)
        => out.fill(|| valid(image != 0).and_then(|()| d.load_module()));
    cuLibraryLoadData @ 12000, cuLibraryLoadFromFile @ 12000 fn(out: Out<Handle>, image: u64)
        => out.fill(|| valid(image != 0).map(|()| d.load_library()));
    cuModuleUnload @ 2000, cuLibraryUnload @ 12000 fn(module: Handle) => d.unload_module(module);
    cuModuleGetFunction @ 2000, cuLibraryGetKernel @ 12000, cuLibraryGetModule @ 12000,
    cuKernelGetFunction @ 12000, cuKernelGetLibrary @ 12050, cuFuncGetModule @ 11000
        fn(out: Out<Handle>, module: Handle) => out.set(d.part_of_module(module)?);
    cuModuleGetLoadingMode @ 11070 fn(out: Out<u32>) => out.set(LAZY_LOADING);
    // The first attribute is the most threads in a block.
    cuFuncGetAttribute @ 2020, cuKernelGetAttribute @ 12000
        fn(out: Out<i32>, attribute: u32, function: Handle)
        => out.set(d.part_of_module(function).map(|_| if attribute == 0 { 1024 } else { 0 })?);
    cuFuncSetAttribute @ 9000, cuFuncSetCacheConfig @ 3000, cuFuncLoad @ 12040 fn(function: Handle)
        => d.part_of_module(function).map(drop);
    cuLaunchKernel @ 4000, cuLaunchKernel_ptsz @ 7000,
    cuLaunchCooperativeKernel @ 9000, cuLaunchCooperativeKernel_ptsz @ 9000 fn(
        function: Handle, _grid_x: u32, _grid_y: u32, _grid_z: u32,
        _block_x: u32, _block_y: u32, _block_z: u32, _shared_bytes: u32, stream: Handle
    ) => d.launch(function, stream);
    cuLaunchKernelEx @ 11060, cuLaunchKernelEx_ptsz @ 11060
        fn(config: In<LaunchConfig>, function: Handle)
        => d.launch(function, config.get()?.stream);
    cuKernelSetAttribute @ 12000 fn(_attribute: u32, _value: i32, kernel: Handle)
        => d.part_of_module(kernel).map(drop);

    // A kernel uses no registers or shared memory to speak of, so only its threads limit it.
    cuOccupancyMaxActiveBlocksPerMultiprocessor @ 6050,
    cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags @ 7000
        fn(out: Out<i32>, function: Handle, threads: i32) => {
        d.part_of_module(function)?;
        out.set((MAX_THREADS_PER_MULTIPROCESSOR / threads.max(1)).min(MAX_BLOCKS_PER_MULTIPROCESSOR))
    };
    cuOccupancyMaxActiveClusters @ 11070
        fn(out: Out<u32>, function: Handle, config: In<LaunchConfig>) => {
        d.part_of_module(function)?;
        out.set(MULTIPROCESSORS as u32 / config.get()?.blocks_in_cluster()?.max(1))
    };

    cuTensorMapEncodeTiled @ 12000, cuTensorMapEncodeIm2col @ 12000,
    cuTensorMapEncodeIm2colWide @ 12080, cuTensorMapReplaceAddress @ 12000
        fn(out: Out<TensorMap>) => out.set([0; 16]);
}

impl LaunchConfig {
    fn blocks_in_cluster(&self) -> Result<u32> {
        let attributes = self.attributes.list(self.attribute_count as usize)?;
        let cluster = attributes.iter().find(|attribute| attribute.id == CLUSTER_DIMENSION);
        Ok(cluster.map_or(1, |cluster| cluster.value[..3].iter().product()))
    }
}
