//! Calls that load and launch code. Trailing arguments that make no difference are left out.

use crate::args::{In, Out};
use crate::driver::Handle;
use crate::status::valid;

/// How `CUlaunchConfig` begins.
#[repr(C)]
struct LaunchConfig {
    _geometry: [u32; 7],
    stream: Handle,
}

const LAZY_LOADING: u32 = 2;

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
}
