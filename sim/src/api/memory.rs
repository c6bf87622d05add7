//! Calls on plain, managed, host, IPC and external memory, and on pointers.

use crate::args::{In, Out};
use crate::driver::Width::{Bits32, Bits64};
use crate::driver::array_shape::Shape;
use crate::driver::pointer::Value;
use crate::driver::{Address, Handle, Ticket};
use crate::status::{Result, Status, valid};

/// How `CUDA_EXTERNAL_MEMORY_HANDLE_DESC` begins.
#[repr(C)]
struct ExternalHandle {
    kind: u32,
    _padding: u32,
    descriptor: i32,
    _windows: [u32; 3],
    bytes: u64,
}

/// How `CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC` begins.
#[repr(C)]
struct ExternalArray {
    offset: u64,
    shape: Shape,
    levels: u32,
}

calls! {
    with d;
    cuMemGetInfo @ 2000 fn(free: Out<u32>, total: Out<u32>)
        => d.memory_info().map(|(a, b)| offer_both((free, clamp(a)), (total, clamp(b))));
    cuMemGetInfo_v2 @ 3020 fn(free: Out<u64>, total: Out<u64>)
        => d.memory_info().map(|(a, b)| offer_both((free, a), (total, b)));
    cuMemAlloc @ 2000 fn(out: Out<u32>, bytes: u32)
        => out.fill(|| d.alloc(bytes.into(), Bits32).map(clamp));
    // The third is no real call: it plays a future signature, for `GPUTRACE_SIM_NEWER`.
    cuMemAlloc_v2 @ 3020, cuMemAlloc_v3 @ 13051 fn(out: Out<Address>, bytes: u64)
        => out.fill(|| d.alloc(bytes, Bits64).inspect_err(|status| clear_if_full(&out, *status)));
    cuMemAllocPitch @ 2000
        fn(out: Out<u32>, pitch: Out<u32>, row: u32, rows: u32, element: u32) => {
        valid(!out.is_null() && !pitch.is_null())?;
        let (address, step) = d.alloc_pitched(row.into(), rows.into(), element, Bits32)?;
        out.set(clamp(address)).and(pitch.set(clamp(step)))
    };
    cuMemAllocPitch_v2 @ 3020
        fn(out: Out<Address>, pitch: Out<u64>, row: u64, rows: u64, element: u32) => {
        valid(!out.is_null() && !pitch.is_null())?;
        let (address, step) = d.alloc_pitched(row, rows, element, Bits64)?;
        out.set(address).and(pitch.set(step))
    };
    cuMemAllocManaged @ 6000 fn(out: Out<Address>, bytes: u64, flags: u32)
        => out.fill(|| d.alloc_managed(bytes, flags));
    cuMemFree @ 2000 fn(address: u32) => d.free(address.into());
    cuMemFree_v2 @ 3020 fn(address: Address) => d.free(address);
    cuMemGetAddressRange @ 2000 fn(start: Out<u32>, bytes: Out<u32>, address: u32)
        => {
            d.address_range(address.into()).map(|(a, b)| offer_both((start, clamp(a)), (bytes, clamp(b))))
        };
    cuMemGetAddressRange_v2 @ 3020 fn(start: Out<Address>, bytes: Out<u64>, address: Address)
        => d.address_range(address).map(|(a, b)| offer_both((start, a), (bytes, b)));

    // Managed memory never moves here, so hints only have their pointer checked.
    cuMemAdvise @ 8000, cuMemAdvise_v2 @ 12020 fn(address: Address, bytes: u64)
        => d.expect_known(address, bytes);
    cuMemPrefetchAsync @ 8000, cuMemPrefetchAsync_ptsz @ 8000,
    cuMemPrefetchAsync_v2 @ 12020, cuMemPrefetchAsync_v2_ptsz @ 12020
        fn(address: Address, bytes: u64)
        => d.expect_known(address, bytes);
    cuStreamAttachMemAsync @ 6000, cuStreamAttachMemAsync_ptsz @ 7000
        fn(stream: Handle, address: Address, _bytes: u64, _flags: u32)
        => d.uncaptured_stream(stream).and_then(|_| d.expect_known(address, 1));

    cuMemAllocHost @ 2000 fn(out: Out<Address>, bytes: u32)
        => out.fill(|| d.alloc_host(bytes.into(), 0, Bits32));
    cuMemAllocHost_v2 @ 3020 fn(out: Out<Address>, bytes: u64)
        => out.fill(|| d.alloc_host(bytes, 0, Bits64));
    cuMemHostAlloc @ 2020 fn(out: Out<Address>, bytes: u64, flags: u32)
        => out.fill(|| d.alloc_host(bytes, flags, Bits64));
    cuMemFreeHost @ 2000 fn(address: Address) => d.free_host(address);
    cuMemHostRegister @ 4000, cuMemHostRegister_v2 @ 6050
        fn(address: Address, bytes: u64, flags: u32)
        => d.register_host(address, bytes, flags);
    cuMemHostUnregister @ 4000 fn(address: Address) => d.unregister_host(address);
    cuMemHostGetFlags @ 2030 fn(out: Out<u32>, address: Address) => out.set(d.host_flags(address)?);
    cuMemHostGetDevicePointer @ 2020 fn(out: Out<u32>, address: Address, _flags: u32)
        => out.set(d.host_flags(address).and(address.try_into().or(Err(Status::INVALID_VALUE)))?);
    cuMemHostGetDevicePointer_v2 @ 3020 fn(out: Out<Address>, address: Address, _flags: u32)
        => out.set(d.host_flags(address).map(|_| address)?);

    cuPointerGetAttribute @ 4000 fn(out: Out<u64>, attribute: u32, address: Address)
        => store(out, d.pointer_attribute(attribute, address)?);
    cuPointerGetAttributes @ 7000
        fn(count: u32, attributes: In<u32>, outs: In<Out<u64>>, address: Address)
        => attributes.list(count as usize)?.into_iter().enumerate().try_for_each(|(index, it)| {
            store(outs.at(index)?, d.pointer_attribute(it, address).or(Value::absent(it))?)
        });
    cuPointerSetAttribute @ 6000 fn(_value: u64, attribute: u32, address: Address)
        => valid(attribute == 6).and(d.expect_known(address, 1));

    cuIpcGetMemHandle @ 4010 fn(out: Out<Ticket>, address: Address)
        => out.fill(|| d.export_linear(address));
    cuIpcOpenMemHandle @ 4010, cuIpcOpenMemHandle_v2 @ 11000
        fn(out: Out<Address>, ticket: Ticket, flags: u32)
        => out.fill(|| d.open_linear(ticket, flags));
    cuIpcCloseMemHandle @ 4010 fn(address: Address) => d.close_linear(address);

    cuImportExternalMemory @ 10000 fn(out: Out<Handle>, handle: In<ExternalHandle>)
        => out.fill(|| {
            handle.get().and_then(|it| d.import_external(it.kind, it.descriptor, it.bytes))
        });
    cuExternalMemoryGetMappedBuffer @ 10000
        fn(out: Out<Address>, external: Handle, range: In<[u64; 2]>)
        => out.fill(|| {
            range.get().and_then(|[at, bytes]| d.map_external_buffer(external, at, bytes))
        });
    cuExternalMemoryGetMappedMipmappedArray @ 10000
        fn(out: Out<Handle>, external: Handle, array: In<ExternalArray>) => out.fill(|| {
            let ExternalArray { offset, shape, levels } = array.get()?;
            d.map_external_array(external, offset, shape, levels)
        });
    cuDestroyExternalMemory @ 10000 fn(external: Handle) => d.destroy_external(external);
}

fn clamp(value: u64) -> u32 {
    value.try_into().unwrap_or(u32::MAX)
}

fn offer_both<T>(first: (Out<T>, T), second: (Out<T>, T)) {
    first.0.offer(first.1);
    second.0.offer(second.1);
}

fn store(out: Out<u64>, value: Value) -> Result {
    match value {
        Value::Narrow(value) => out.cast().set(value),
        Value::Wide(value) => out.set(value),
    }
}

fn clear_if_full(out: &Out<Address>, status: Status) {
    if status == Status::OUT_OF_MEMORY {
        out.offer(0);
    }
}
