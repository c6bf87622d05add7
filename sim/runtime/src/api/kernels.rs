//! Registration and launches. One empty kernel stands for all, so that a capture gets its nodes.

use std::cell::RefCell;
use std::ptr::null_mut;

use crate::args::{Handle, Passed, Pointer};
use crate::context::enter_context;
use crate::driver::Slot;
use crate::status::{Result, Status};

const MAX_THREADS_PER_BLOCK: i32 = 1024;
const MAX_THREADS_PER_MULTIPROCESSOR: i32 = 2048;
const MAX_BLOCKS_PER_MULTIPROCESSOR: i32 = 32;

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
    enter_context();
    cudaLaunchKernel, __cudaLaunchKernel, cudaLaunchCooperativeKernel: fn(
        _function: Passed, _grid: Extent, _block: Extent, _arguments: Passed, _shared_bytes: usize,
        stream: Handle
    ) => launch_in(stream);
    cudaLaunchKernelExC: fn(launch: Pointer<Launch>) => launch_in(launch.get()?.stream);
    cudaFuncGetAttributes: fn(out: Pointer<Attributes>) => out.set(ATTRIBUTES);
    cudaFuncSetAttribute: fn(_function: Passed, attribute: u32, value: i32)
        => driver!(cuFuncSetAttribute(empty_kernel()?, attribute, value));
    cudaOccupancyMaxActiveBlocksPerMultiprocessor,
    cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags:
        fn(out: Pointer<i32>, _function: Passed, threads: i32) => {
        let fitting = MAX_THREADS_PER_MULTIPROCESSOR / threads.max(1);
        out.set(fitting.min(MAX_BLOCKS_PER_MULTIPROCESSOR))
    };
}

fn empty_kernel() -> Result<Passed> {
    static KERNEL: Slot = Slot::new();
    KERNEL.get(|| {
        // The simulator loads any image, and finds a kernel of any name in it.
        let (text, none): (_, Passed) = (c"empty".as_ptr(), null_mut());
        let (mut library, mut kernel) = (none, none);
        driver!(cuLibraryLoadData(&raw mut library, text, none, none, 0u32, none, none, 0u32))?;
        driver!(cuLibraryGetKernel(&raw mut kernel, library, text)).map(|()| kernel)
    })
}

fn launch_in(stream: Handle) -> Result {
    let (kernel, one, none): (_, u32, Passed) = (empty_kernel()?, 1, null_mut());
    driver!(cuLaunchKernel(kernel, one, one, one, one, one, one, 0u32, stream, none, none))
}
