//! Calls that copy or fill linear memory.

use crate::driver::{Address, Driver, Handle};
use crate::status::Result;

calls! {
    with d;
    cuMemcpy @ 4000, cuMemcpy_ptds @ 7000 fn(to: Address, from: Address, bytes: u64)
        => d.copy(to, from, bytes, 0);
    cuMemcpyAsync @ 4000, cuMemcpyAsync_ptsz @ 7000
        fn(to: Address, from: Address, bytes: u64, stream: Handle)
        => d.copy(to, from, bytes, stream);

    cuMemcpyHtoD @ 2000 fn(to: u32, from: Address, bytes: u32)
        => upload(d, to.into(), from, bytes.into(), 0);
    cuMemcpyHtoD_v2 @ 3020, cuMemcpyHtoD_v2_ptds @ 7000 fn(to: Address, from: Address, bytes: u64)
        => upload(d, to, from, bytes, 0);
    cuMemcpyHtoDAsync_v2 @ 3020, cuMemcpyHtoDAsync_v2_ptsz @ 7000
        fn(to: Address, from: Address, bytes: u64, stream: Handle)
        => upload(d, to, from, bytes, stream);

    cuMemcpyDtoH @ 2000 fn(to: Address, from: u32, bytes: u32)
        => download(d, to, from.into(), bytes.into(), 0);
    cuMemcpyDtoH_v2 @ 3020, cuMemcpyDtoH_v2_ptds @ 7000 fn(to: Address, from: Address, bytes: u64)
        => download(d, to, from, bytes, 0);
    cuMemcpyDtoHAsync_v2 @ 3020, cuMemcpyDtoHAsync_v2_ptsz @ 7000
        fn(to: Address, from: Address, bytes: u64, stream: Handle)
        => download(d, to, from, bytes, stream);

    cuMemcpyDtoD_v2 @ 3020, cuMemcpyDtoD_v2_ptds @ 7000 fn(to: Address, from: Address, bytes: u64)
        => across(d, to, from, bytes, 0);
    cuMemcpyDtoDAsync_v2 @ 3020, cuMemcpyDtoDAsync_v2_ptsz @ 7000
        fn(to: Address, from: Address, bytes: u64, stream: Handle)
        => across(d, to, from, bytes, stream);
    cuMemcpyPeer @ 4000, cuMemcpyPeer_ptds @ 7000
        fn(to: Address, _to_context: Handle, from: Address, _from_context: Handle, bytes: u64)
        => across(d, to, from, bytes, 0);
    cuMemcpyPeerAsync @ 4000, cuMemcpyPeerAsync_ptsz @ 7000
        fn(
            to: Address, _to_context: Handle, from: Address, _from_context: Handle, bytes: u64,
            stream: Handle
        )
        => across(d, to, from, bytes, stream);

    cuMemsetD8_v2 @ 3020, cuMemsetD8_v2_ptds @ 7000 fn(to: Address, value: u8, count: u64)
        => d.fill(to, &[value], count, 0);
    cuMemsetD16_v2 @ 3020, cuMemsetD16_v2_ptds @ 7000 fn(to: Address, value: u16, count: u64)
        => d.fill(to, &value.to_ne_bytes(), count, 0);
    cuMemsetD32_v2 @ 3020, cuMemsetD32_v2_ptds @ 7000 fn(to: Address, value: u32, count: u64)
        => d.fill(to, &value.to_ne_bytes(), count, 0);
    cuMemsetD8Async @ 3020, cuMemsetD8Async_ptsz @ 7000
        fn(to: Address, value: u8, count: u64, stream: Handle)
        => d.fill(to, &[value], count, stream);
    cuMemsetD16Async @ 3020, cuMemsetD16Async_ptsz @ 7000
        fn(to: Address, value: u16, count: u64, stream: Handle)
        => d.fill(to, &value.to_ne_bytes(), count, stream);
    cuMemsetD32Async @ 3020, cuMemsetD32Async_ptsz @ 7000
        fn(to: Address, value: u32, count: u64, stream: Handle)
        => d.fill(to, &value.to_ne_bytes(), count, stream);
}

fn upload(driver: &mut Driver, to: Address, from: Address, bytes: u64, stream: Handle) -> Result {
    driver.expect_known(to, bytes)?;
    driver.copy(to, from, bytes, stream)
}

fn download(driver: &mut Driver, to: Address, from: Address, bytes: u64, stream: Handle) -> Result {
    driver.expect_known(from, bytes)?;
    driver.copy(to, from, bytes, stream)
}

fn across(driver: &mut Driver, to: Address, from: Address, bytes: u64, stream: Handle) -> Result {
    driver.expect_known(to, bytes)?;
    download(driver, to, from, bytes, stream)
}
