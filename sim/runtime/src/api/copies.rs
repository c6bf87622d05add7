//! Calls that copy or fill linear memory. Addresses are unified, so they tell the direction.

use crate::args::{Address, Handle, Ordinal};
use crate::context::enter_context;
use crate::status::Result;

calls! {
    enter_context();
    cudaMemcpy: fn(to: Address, from: Address, bytes: usize, _direction: u32)
        => driver!(cuMemcpy(to, from, bytes));
    cudaMemcpyAsync: fn(to: Address, from: Address, bytes: usize, _direction: u32, stream: Handle)
        => driver!(cuMemcpyAsync(to, from, bytes, stream));
    cudaMemcpyPeer:
        fn(to: Address, _target: Ordinal, from: Address, _source: Ordinal, bytes: usize)
        => driver!(cuMemcpy(to, from, bytes));
    cudaMemcpyPeerAsync: fn(
        to: Address, _target: Ordinal, from: Address, _source: Ordinal, bytes: usize, stream: Handle
    ) => driver!(cuMemcpyAsync(to, from, bytes, stream));
    cudaMemset: fn(to: Address, value: i32, bytes: usize)
        => driver!(cuMemsetD8(to, value as u8, bytes));
    cudaMemsetAsync: fn(to: Address, value: i32, bytes: usize, stream: Handle)
        => driver!(cuMemsetD8Async(to, value as u8, bytes, stream));
    cudaMemcpy2D:
        fn(to: Address, to_pitch: u64, from: Address, from_pitch: u64, width: u64, height: u64)
        => copy_rows([side(from, from_pitch), side(to, to_pitch)], [width, height], 0);
    cudaMemcpy2DAsync: fn(
        to: Address, to_pitch: u64, from: Address, from_pitch: u64, width: u64, height: u64,
        _direction: u32, stream: Handle
    ) => copy_rows([side(from, from_pitch), side(to, to_pitch)], [width, height], stream);
}

/// The source or the destination in a `CUDA_MEMCPY2D`.
type Side = [u64; 7];

fn side(address: Address, pitch: u64) -> Side {
    const UNIFIED: u64 = 4;
    [0, 0, UNIFIED, 0, address, 0, pitch]
}

fn copy_rows(sides: [Side; 2], extent: [u64; 2], stream: Handle) -> Result {
    /// `CUDA_MEMCPY2D`.
    #[repr(C)]
    struct Rectangle([Side; 2], [u64; 2]);
    driver!(cuMemcpy2DAsync(&Rectangle(sides, extent), stream))
}
