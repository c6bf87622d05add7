//! Calls that register, load, describe and launch kernels.

use std::cell::RefCell;

use crate::args::{Handle, Ordinal, Passed, Pointer};
use crate::context::enter_context;
use crate::launch::{empty_kernel, launch_in};
use crate::status::{Result, Status};

const MAX_THREADS_PER_BLOCK: i32 = 1024;

/// `dim3`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Extent([u32; 3]);

/// How `cudaLaunchConfig_t` begins.
#[repr(C)]
#[derive(Clone, Copy)]
struct Launch {
    grid: Extent,
    block: Extent,
    shared_bytes: usize,
    stream: Handle,
}

/// How `cudaFuncAttributes` begins.
#[repr(C)]
struct Attributes {
    static_bytes: [usize; 3],
    max_threads_per_block: i32,
    registers: i32,
    /// Of the PTX and of the binary. CUB chooses its algorithms by these.
    architectures: [i32; 2],
    caches_in_l1: i32,
    max_dynamic_shared_bytes: i32,
}

const ATTRIBUTES: Attributes = Attributes {
    static_bytes: [0; 3],
    max_threads_per_block: MAX_THREADS_PER_BLOCK,
    registers: 32,
    architectures: [90; 2],
    caches_in_l1: 0,
    max_dynamic_shared_bytes: 48 << 10,
};

thread_local! {
    /// A stack, since the arguments of one `<<<...>>>` may launch another.
    static PENDING: RefCell<Vec<Launch>> = const { RefCell::new(Vec::new()) };
}

fn with_pending<T>(change: impl FnOnce(&mut Vec<Launch>) -> T) -> Result<T> {
    let changed = PENDING.try_with(|pending| change(&mut pending.borrow_mut()));
    changed.or(Err(Status::MISSING_CONFIGURATION))
}

// The compiler emits these calls. Registration runs as a library loads, so it needs no driver.
calls! {
    Ok(());
    __cudaRegisterFatBinaryEnd, __cudaUnregisterFatBinary, __cudaRegisterFunction,
    __cudaRegisterVar: fn() => Ok(());
    __cudaGetKernel: fn(out: Pointer<Passed>, function: Passed) => out.set(function);
    __cudaPushCallConfiguration:
        fn(grid: Extent, block: Extent, shared_bytes: usize, stream: Handle)
        => with_pending(|pending| pending.push(Launch { grid, block, shared_bytes, stream }));
    __cudaPopCallConfiguration: fn(
        grid: Pointer<Extent>, block: Pointer<Extent>, shared_bytes: Pointer<usize>,
        stream: Pointer<Handle>
    ) => {
        let launch = with_pending(Vec::pop)?.ok_or(Status::MISSING_CONFIGURATION)?;
        grid.set(launch.grid).and(block.set(launch.block))?;
        shared_bytes.set(launch.shared_bytes).and(stream.set(launch.stream))
    };
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinary(image: Passed) -> Passed {
    image
}

calls! {
    Ok(());
    cudaLaunchKernel, __cudaLaunchKernel, cudaLaunchCooperativeKernel: fn(
        _function: Passed, _grid: Extent, _block: Extent, _arguments: Passed, _shared_bytes: usize,
        stream: Handle
    ) => launch_in(stream);
    cudaLaunchKernelExC: fn(launch: Pointer<Launch>) => launch_in(launch.get()?.stream);
}

calls! {
    enter_context();
    cudaFuncGetAttributes: fn(out: Pointer<Attributes>) => out.set(ATTRIBUTES);
    cudaFuncSetAttribute: fn(_function: Passed, attribute: u32, value: i32)
        => driver!(cuFuncSetAttribute(empty_kernel()?, attribute, value));
    cudaFuncSetCacheConfig: fn(_function: Passed, preference: u32)
        => driver!(cuFuncSetCacheConfig(empty_kernel()?, preference));
    cudaKernelSetAttributeForDevice: fn(kernel: Handle, attribute: u32, value: i32, device: Ordinal)
        => driver!(cuKernelSetAttribute(attribute, value, kernel, device));
    cudaOccupancyMaxActiveBlocksPerMultiprocessor,
    cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags:
        fn(out: Passed, _function: Passed, threads: i32, shared_bytes: usize) => driver!(
            cuOccupancyMaxActiveBlocksPerMultiprocessor(out, empty_kernel()?, threads, shared_bytes)
        );
    // `cudaLaunchConfig_t` has the layout of the driver's `CUlaunchConfig`.
    cudaOccupancyMaxActiveClusters: fn(out: Passed, _function: Passed, launch: Passed)
        => driver!(cuOccupancyMaxActiveClusters(out, empty_kernel()?, launch));
}

forward! {
    enter_context();
    cudaLibraryLoadData => cuLibraryLoadData(
        out: Passed, code: Passed, jit_options: Passed, jit_values: Passed, jit_count: u32,
        options: Passed, values: Passed, count: u32
    );
    cudaLibraryLoadFromFile => cuLibraryLoadFromFile(
        out: Passed, path: Passed, jit_options: Passed, jit_values: Passed, jit_count: u32,
        options: Passed, values: Passed, count: u32
    );
    cudaLibraryGetKernel => cuLibraryGetKernel(out: Passed, library: Handle, name: Passed);
    cudaLibraryUnload => cuLibraryUnload(library: Handle);
}
