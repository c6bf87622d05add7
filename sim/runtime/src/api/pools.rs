//! Calls on stream-ordered memory and pools.

use crate::args::{Address, Handle, Ordinal, Passed};
use crate::context::enter_context;

forward! {
    enter_context();
    cudaMallocAsync => cuMemAllocAsync(out: Passed, bytes: usize, stream: Handle);
    cudaMallocFromPoolAsync
        => cuMemAllocFromPoolAsync(out: Passed, bytes: usize, pool: Handle, stream: Handle);
    cudaFreeAsync => cuMemFreeAsync(address: Address, stream: Handle);
    cudaDeviceGetDefaultMemPool => cuDeviceGetDefaultMemPool(out: Passed, device: Ordinal);
    cudaDeviceGetMemPool => cuDeviceGetMemPool(out: Passed, device: Ordinal);
    cudaDeviceSetMemPool => cuDeviceSetMemPool(device: Ordinal, pool: Handle);
    cudaMemPoolCreate => cuMemPoolCreate(out: Passed, properties: Passed);
    cudaMemPoolDestroy => cuMemPoolDestroy(pool: Handle);
    cudaMemPoolTrimTo => cuMemPoolTrimTo(pool: Handle, keep: usize);
    cudaMemPoolGetAttribute => cuMemPoolGetAttribute(pool: Handle, attribute: u32, out: Passed);
    cudaMemPoolSetAttribute => cuMemPoolSetAttribute(pool: Handle, attribute: u32, value: Passed);
    cudaMemPoolSetAccess => cuMemPoolSetAccess(pool: Handle, list: Passed, count: usize);
}
