//! Calls on plain, managed, host and IPC memory, and on pointers.

use crate::args::{Address, Ordinal, Passed, Pointer, Ticket};
use crate::context::{enter_context, start_driver};
use crate::status::Result;

/// The part of `cudaPointerAttributes` that every version has.
#[repr(C)]
#[derive(Default)]
struct PointerAttributes {
    kind: u32,
    device: Ordinal,
    on_device: Address,
    on_host: Address,
}

forward! {
    enter_context();
    cudaMemGetInfo => cuMemGetInfo(free: Passed, total: Passed);
    cudaMallocManaged => cuMemAllocManaged(out: Passed, bytes: usize, flags: u32);
    cudaHostRegister => cuMemHostRegister(address: Address, bytes: usize, flags: u32);
    cudaHostUnregister => cuMemHostUnregister(address: Address);
    cudaHostGetDevicePointer => cuMemHostGetDevicePointer(out: Passed, host: Address, flags: u32);
    cudaIpcGetMemHandle => cuIpcGetMemHandle(out: Passed, address: Address);
    cudaIpcOpenMemHandle => cuIpcOpenMemHandle(out: Passed, ticket: Ticket, flags: u32);
    cudaIpcCloseMemHandle => cuIpcCloseMemHandle(address: Address);
}

// Unlike the driver, the runtime allocates no bytes and frees null without complaint.
calls! {
    enter_context();
    cudaMalloc: fn(out: Pointer<Address>, bytes: usize)
        => if bytes == 0 { out.set(0) } else { driver!(cuMemAlloc(out, bytes)) };
    cudaFree: fn(address: Address)
        => if address == 0 { Ok(()) } else { driver!(cuMemFree(address)) };
    cudaMallocHost: fn(out: Pointer<Address>, bytes: usize) => allocate_on_host(out, bytes, 0);
    cudaHostAlloc: fn(out: Pointer<Address>, bytes: usize, flags: u32)
        => allocate_on_host(out, bytes, flags);
    cudaFreeHost: fn(address: Address)
        => if address == 0 { Ok(()) } else { driver!(cuMemFreeHost(address)) };
}

calls! {
    start_driver();
    cudaPointerGetAttributes: fn(out: Pointer<PointerAttributes>, address: Address)
        => out.set(attributes_of(address)?);
}

fn allocate_on_host(out: Pointer<Address>, bytes: usize, flags: u32) -> Result {
    if bytes == 0 { out.set(0) } else { driver!(cuMemHostAlloc(out, bytes, flags)) }
}

fn attributes_of(address: Address) -> Result<PointerAttributes> {
    const MANAGED: u32 = 3;
    let (mut found, mut is_managed) = (PointerAttributes::default(), 0u32);
    // Each `CUpointer_attribute`, and below it the place for its value.
    let asked: [u32; 5] = [2, 9, 3, 4, 8];
    let places: [Passed; 5] = [
        (&raw mut found.kind).cast(),
        (&raw mut found.device).cast(),
        (&raw mut found.on_device).cast(),
        (&raw mut found.on_host).cast(),
        (&raw mut is_managed).cast(),
    ];
    driver!(cuPointerGetAttributes(asked.len() as u32, asked.as_ptr(), places.as_ptr(), address))?;
    Ok(if is_managed == 0 { found } else { PointerAttributes { kind: MANAGED, ..found } })
}
