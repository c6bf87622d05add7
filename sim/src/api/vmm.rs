//! Calls on virtual memory management and multicast.

use crate::args::{In, Out};
use crate::driver::location::{Location, Properties};
use crate::driver::{Address, GRANULARITY, Handle, Ordinal};
use crate::status::valid;

/// `CUmemAllocationProp`.
#[repr(C)]
struct AllocationProperties(Properties, [u64; 2]);

/// `CUmemAccessDesc`.
#[repr(C)]
struct Access {
    _location: Location,
    flags: u32,
}

/// How `CUmulticastObjectProp` begins.
#[repr(C)]
struct MulticastProperties {
    devices: u32,
    bytes: u64,
    handle_types: u64,
}

calls! {
    with d;
    cuMemGetAllocationGranularity @ 10020
        fn(out: Out<u64>, properties: In<Properties>, _option: u32)
        => out.set(d.granularity(properties.get()?)?);
    cuMemAddressReserve @ 10020
        fn(out: Out<Address>, bytes: u64, alignment: u64, hint: Address, flags: u64)
        => out.fill(|| {
            valid(flags == 0).and_then(|()| d.reserve_addresses(bytes, alignment, hint))
        });
    cuMemAddressFree @ 10020 fn(start: Address, bytes: u64) => d.free_addresses(start, bytes);
    cuMemCreate @ 10020 fn(out: Out<Handle>, bytes: u64, properties: In<Properties>, flags: u64)
        => out.fill(|| {
            valid(flags == 0).and_then(|()| d.create_physical(bytes, properties.get()?))
        });
    cuMemRelease @ 10020 fn(memory: Handle) => d.release_generic(memory);
    cuMemRetainAllocationHandle @ 11000 fn(out: Out<Handle>, address: Address)
        => out.fill(|| d.retain_generic(address));
    cuMemGetAllocationPropertiesFromHandle @ 10020
        fn(out: Out<AllocationProperties>, memory: Handle)
        => out.set(AllocationProperties(d.generic(memory)?.properties, [0; 2]));
    cuMemMap @ 10020 fn(start: Address, bytes: u64, offset: u64, memory: Handle, flags: u64)
        => valid(flags == 0).and_then(|()| d.map(start, bytes, offset, memory));
    cuMemUnmap @ 10020 fn(start: Address, bytes: u64) => d.unmap(start, bytes);
    cuMemSetAccess @ 10020 fn(start: Address, bytes: u64, list: In<Access>, count: usize) => {
        valid(count > 0)?;
        d.set_access(start, bytes, list.list(count)?.iter().fold(0, |all, it| all | u64::from(it.flags)))
    };
    cuMemGetAccess @ 10020 fn(out: Out<u64>, _location: u64, address: Address)
        => out.set(d.access(address)?);
    cuMemExportToShareableHandle @ 10020 fn(out: Out<i32>, memory: Handle, kind: u32, _flags: u64)
        => out.fill(|| d.export_generic(memory, kind));
    cuMemImportFromShareableHandle @ 10020 fn(out: Out<Handle>, descriptor: u64, kind: u32)
        => out.fill(|| d.import_generic(descriptor as i32, kind));

    cuMulticastGetGranularity @ 12010
        fn(out: Out<u64>, properties: In<MulticastProperties>, _option: u32)
        => out.set(properties.get().map(|_| GRANULARITY)?);
    cuMulticastCreate @ 12010
        fn(out: Out<Handle>, properties: In<MulticastProperties>) => out.fill(|| {
        let MulticastProperties { devices, bytes, handle_types } = properties.get()?;
        d.create_multicast(devices, bytes, handle_types as u32)
    });
    cuMulticastAddDevice @ 12010 fn(object: Handle, device: Ordinal)
        => d.add_multicast_device(object, device);
    cuMulticastBindMem @ 12010
        fn(object: Handle, at: u64, memory: Handle, offset: u64, bytes: u64, _flags: u64)
        => d.bind_memory(object, None, at, (memory, offset), bytes);
    cuMulticastBindMem_v2 @ 13010
        fn(
            object: Handle, device: Ordinal, at: u64, memory: Handle, offset: u64, bytes: u64,
            _flags: u64
        )
        => d.bind_memory(object, Some(device), at, (memory, offset), bytes);
    cuMulticastBindAddr @ 12010
        fn(object: Handle, at: u64, address: Address, bytes: u64, _flags: u64)
        => d.bind_address(object, None, at, address, bytes);
    cuMulticastBindAddr_v2 @ 13010
        fn(object: Handle, device: Ordinal, at: u64, address: Address, bytes: u64, _flags: u64)
        => d.bind_address(object, Some(device), at, address, bytes);
    cuMulticastUnbind @ 12010 fn(object: Handle, device: Ordinal, at: u64, bytes: u64)
        => d.unbind(object, device, at, bytes);
}
