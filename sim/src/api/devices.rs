//! Calls on devices.

use crate::args::{In, Out};
use crate::card;
use crate::driver::Ordinal;
use std::ffi::c_char;

calls! {
    with d;
    cuDeviceGetCount @ 2000 fn(out: Out<i32>) => out.set(d.device_count());
    cuDeviceGet @ 2000 fn(out: Out<Ordinal>, device: Ordinal)
        => out.set(d.device(device).map(|_| device)?);
    cuDeviceGetName @ 2000 fn(out: Out<u8>, room: i32, device: Ordinal)
        => d.device(device).and_then(|_| out.set_text(card::NAME, room.max(0) as usize));
    cuDeviceGetUuid @ 9020, cuDeviceGetUuid_v2 @ 11040 fn(out: Out<[u8; 16]>, device: Ordinal)
        => out.set(d.device(device)?.card.uuid());
    cuDeviceTotalMem @ 2000 fn(out: Out<u32>, device: Ordinal)
        => out.set(d.device(device)?.capacity.try_into().unwrap_or(u32::MAX));
    cuDeviceTotalMem_v2 @ 3020 fn(out: Out<u64>, device: Ordinal)
        => out.set(d.device(device)?.capacity);
    cuDeviceGetAttribute @ 2000 fn(out: Out<i32>, attribute: i32, device: Ordinal)
        => out.set(d.device_attribute(attribute, device)?);
    cuDeviceComputeCapability @ 2000 fn(major: Out<i32>, minor: Out<i32>, device: Ordinal)
        => {
            major.set(d.device_attribute(75, device)?).and(minor.set(d.device_attribute(76, device)?))
        };
    cuDeviceGetPCIBusId @ 4010 fn(out: Out<u8>, room: i32, device: Ordinal)
        => out.set_text(&d.device(device)?.card.pci_bus_id(), room.max(0) as usize);
    cuDeviceGetByPCIBusId @ 4010 fn(out: Out<Ordinal>, id: In<c_char>)
        => out.set(id.text().and_then(|id| d.find_device(|card| card.has_pci_bus_id(id)))?);
    cuDeviceCanAccessPeer @ 4000 fn(out: Out<i32>, device: Ordinal, peer: Ordinal)
        => out.set((d.device(device)?.card != d.device(peer)?.card).into());
}
