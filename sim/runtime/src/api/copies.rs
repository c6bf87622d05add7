//! Calls that copy or fill linear memory. Addresses are unified, so they tell the direction.

use crate::args::{Address, Handle, Ordinal};
use crate::context::enter_context;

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
}
