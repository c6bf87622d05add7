//! Calls on devices, and on the driver itself.

use crate::args::{Ordinal, Passed, Pointer};
use crate::context::{self, enter_context, start_driver};
use crate::driver::VERSION;
use crate::properties::{self, CUDA_12, CUDA_13};

forward! {
    Ok(());
    cudaDriverGetVersion => cuDriverGetVersion(out: Passed);
}

forward! {
    start_driver();
    cudaGetDeviceCount => cuDeviceGetCount(out: Passed);
    cudaDeviceGetAttribute => cuDeviceGetAttribute(out: Passed, attribute: i32, device: Ordinal);
    cudaDeviceGetPCIBusId => cuDeviceGetPCIBusId(out: Passed, room: i32, device: Ordinal);
    cudaDeviceGetByPCIBusId => cuDeviceGetByPCIBusId(out: Passed, id: Passed);
    cudaDeviceCanAccessPeer => cuDeviceCanAccessPeer(out: Passed, device: Ordinal, peer: Ordinal);
}

calls! {
    start_driver();
    cudaGetDevice: fn(out: Pointer<Ordinal>) => out.set(context::device()?);
    cudaSetDevice: fn(device: Ordinal) => context::set_device(device);
    cudaSetDeviceFlags: fn(flags: u32)
        => driver!(cuDevicePrimaryCtxSetFlags(context::device()?, flags));
    cudaGetDeviceProperties_v2: fn(out: Pointer<[u8; CUDA_12]>, device: Ordinal)
        => out.set(properties::of(device)?);
    cudaGetDeviceProperties: fn(out: Pointer<[u8; CUDA_13]>, device: Ordinal)
        => out.set(properties::of(device)?);
    cudaGetDriverEntryPoint: fn(name: Passed, out: Passed, flags: u64, why: Passed)
        => driver!(cuGetProcAddress(name, out, VERSION, flags, why));
    cudaGetDriverEntryPointByVersion:
        fn(name: Passed, out: Passed, version: i32, flags: u64, why: Passed)
        => driver!(cuGetProcAddress(name, out, version, flags, why));
}

forward! {
    enter_context();
    cudaDeviceSynchronize => cuCtxSynchronize();
    cudaDeviceGetLimit => cuCtxGetLimit(out: Passed, limit: u32);
    cudaDeviceSetLimit => cuCtxSetLimit(limit: u32, value: usize);
    cudaDeviceGetStreamPriorityRange => cuCtxGetStreamPriorityRange(least: Passed, most: Passed);
}

calls! {
    enter_context();
    cudaDeviceEnablePeerAccess: fn(peer: Ordinal, flags: u32)
        => driver!(cuCtxEnablePeerAccess(context::primary(peer)?, flags));
    cudaDeviceDisablePeerAccess: fn(peer: Ordinal)
        => driver!(cuCtxDisablePeerAccess(context::primary(peer)?));
}
