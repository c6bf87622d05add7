//! Calls on stream-ordered memory and pools.

use crate::args::{In, Out};
use crate::driver::location::{Location, PINNED, PoolProperties};
use crate::driver::{Address, Handle, Ordinal, Ticket};

calls! {
    with d;
    cuMemAllocAsync @ 11020, cuMemAllocAsync_ptsz @ 11020
        fn(out: Out<Address>, bytes: u64, stream: Handle)
        => out.fill(|| d.alloc_async(bytes, None, stream));
    cuMemAllocFromPoolAsync @ 11020, cuMemAllocFromPoolAsync_ptsz @ 11020
        fn(out: Out<Address>, bytes: u64, pool: Handle, stream: Handle)
        => out.fill(|| d.alloc_async(bytes, Some(pool), stream));
    cuMemFreeAsync @ 11020, cuMemFreeAsync_ptsz @ 11020 fn(address: Address, stream: Handle)
        => d.free_async(address, stream);

    cuDeviceGetDefaultMemPool @ 11020 fn(out: Out<Handle>, device: Ordinal)
        => out.set(d.pool_choice(Location::device(device), PINNED)?.default);
    cuDeviceGetMemPool @ 11020 fn(out: Out<Handle>, device: Ordinal)
        => out.set(d.pool_choice(Location::device(device), PINNED)?.current);
    cuDeviceSetMemPool @ 11020 fn(device: Ordinal, pool: Handle)
        => d.choose_pool(Location::device(device), PINNED, pool);
    cuMemGetDefaultMemPool @ 13000 fn(out: Out<Handle>, location: In<Location>, kind: u32)
        => out.set(d.pool_choice(location.get()?, kind)?.default);
    cuMemGetMemPool @ 13000 fn(out: Out<Handle>, location: In<Location>, kind: u32)
        => out.set(d.pool_choice(location.get()?, kind)?.current);
    cuMemSetMemPool @ 13000 fn(location: In<Location>, kind: u32, pool: Handle)
        => d.choose_pool(location.get()?, kind, pool);

    cuMemPoolCreate @ 11020 fn(out: Out<Handle>, properties: In<PoolProperties>)
        => out.fill(|| d.create_pool(properties.get()?));
    cuMemPoolDestroy @ 11020 fn(pool: Handle) => d.destroy_pool(pool);
    cuMemPoolTrimTo @ 11020 fn(pool: Handle, keep: u64) => d.trim_pool(pool, keep);
    cuMemPoolGetAttribute @ 11020 fn(pool: Handle, attribute: u32, out: Out<u64>) => {
        let value = d.pool_attribute(pool, attribute)?;
        if is_wide(attribute) { out.set(value) } else { out.cast().set(value as u32) }
    };
    cuMemPoolSetAttribute @ 11020 fn(pool: Handle, attribute: u32, value: In<u64>) => {
        let value = if is_wide(attribute) { value.get()? } else { value.cast::<u32>().get()?.into() };
        d.set_pool_attribute(pool, attribute, value)
    };
    // Every pool can be read and written from everywhere.
    cuMemPoolSetAccess @ 11020 fn(pool: Handle, _list: u64, _count: usize)
        => d.pool_attribute(pool, 1).map(drop);
    cuMemPoolGetAccess @ 11020 fn(out: Out<u32>, pool: Handle, _location: u64)
        => out.set(d.pool_attribute(pool, 1).map(|_| 3)?);

    cuMemPoolExportToShareableHandle @ 11020 fn(out: Out<i32>, pool: Handle, kind: u32, _flags: u64)
        => out.fill(|| d.export_pool(pool, kind));
    cuMemPoolImportFromShareableHandle @ 11020
        fn(out: Out<Handle>, descriptor: u64, kind: u32, _flags: u64)
        => out.fill(|| d.import_pool(descriptor as i32, kind));
    cuMemPoolExportPointer @ 11020 fn(out: Out<Ticket>, address: Address)
        => out.fill(|| d.export_pool_allocation(address));
    cuMemPoolImportPointer @ 11020 fn(out: Out<Address>, pool: Handle, ticket: In<Ticket>)
        => out.fill(|| d.import_pool_allocation(pool, ticket.get()?));
}

/// The attributes that are counts of bytes have 64 bits.
fn is_wide(attribute: u32) -> bool {
    matches!(attribute, 4..=8 | 13)
}
