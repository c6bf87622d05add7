//! Calls that copy or fill linear memory.

use crate::args::In;
use crate::driver::{Address, Driver, Handle};
use crate::status::{Result, Status};

/// The source or the destination in a `CUDA_MEMCPY2D`.
#[repr(C)]
struct Side {
    x_bytes: u64,
    y: u64,
    memory_type: u32,
    on_host: Address,
    on_device: Address,
    _array: Handle,
    pitch: u64,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
struct Rectangle {
    from: Side,
    to: Side,
    width: u64,
    height: u64,
}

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

    cuMemcpy2D_v2 @ 3020, cuMemcpy2D_v2_ptds @ 7000,
    cuMemcpy2DUnaligned_v2 @ 3020, cuMemcpy2DUnaligned_v2_ptds @ 7000 fn(copy: In<Rectangle>)
        => copy.get()?.copy(d, 0);
    cuMemcpy2DAsync_v2 @ 3020, cuMemcpy2DAsync_v2_ptsz @ 7000 fn(copy: In<Rectangle>, stream: Handle)
        => copy.get()?.copy(d, stream);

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

impl Side {
    fn first_row_and_pitch(&self) -> Result<(Address, u64)> {
        // A `CUmemorytype`: host, device, array or unified.
        let start = match self.memory_type {
            1 => self.on_host,
            2 | 4 => self.on_device,
            3 => return Err(Status::NOT_SUPPORTED),
            _ => return Err(Status::INVALID_VALUE),
        };
        Ok((start + self.y * self.pitch + self.x_bytes, self.pitch))
    }
}

impl Rectangle {
    fn copy(&self, driver: &mut Driver, stream: Handle) -> Result {
        let sides = [self.to.first_row_and_pitch()?, self.from.first_row_and_pitch()?];
        driver.copy_rows(sides, self.width, self.height, stream)
    }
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
