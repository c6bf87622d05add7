//! The calls that work before `cuInit`, `cuGetProcAddress` among them.

use super::{Call, TABLES, is_per_thread, slots};
use crate::args::{In, Out};
use crate::config::{self, API_VERSION};
use crate::driver::process;
use crate::status::{Result, Status, require, valid};
use std::ffi::{CStr, c_char};

const PER_THREAD_DEFAULT_STREAM: u64 = 2;

/// `CUdriverProcAddressQueryResult`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Missing {
    Symbol = 1,
    Version = 2,
}

/// Its presence marks the driver as simulated.
#[unsafe(no_mangle)]
pub extern "C" fn gputrace_sim_version() -> i32 {
    1
}

/// A landmark for [`crate::twin`].
#[unsafe(no_mangle)]
pub static gputrace_sim_build: u8 = 0;

calls! {
    unlocked;
    cuInit @ 2000 fn(flags: u32) => process::init(flags);
    cuDriverGetVersion @ 2020 fn(out: Out<i32>) => out.set(config::driver_version());
    cuGetErrorName @ 6000 fn(code: i32, out: Out<*const c_char>) => describe(code, out, |it| it.0);
    cuGetErrorString @ 6000 fn(code: i32, out: Out<*const c_char>)
        => describe(code, out, |it| it.1);
    cuGetProcAddress @ 11030 fn(name: In<c_char>, out: Out<u64>, version: i32, flags: u64)
        => require(look_up(name.text()?, out, version, flags)?.is_none(), Status::NOT_FOUND);
    cuGetProcAddress_v2 @ 12000
        fn(name: In<c_char>, out: Out<u64>, version: i32, flags: u64, result: Out<u32>) => {
        result.offer(look_up(name.text()?, out, version, flags)?.map_or(0, |why| why as u32));
        Ok(())
    };
    // The tables behind this call are private to NVIDIA.
    cuGetExportTable @ 3000 fn(out: Out<u64>, _id: u64) => {
        slots::report();
        out.offer(0);
        Err(Status::NOT_SUPPORTED)
    };
}

type Description = (&'static CStr, &'static CStr);

fn describe(code: i32, out: Out<*const c_char>, pick: fn(Description) -> &'static CStr) -> Result {
    let text = Status(code).describe().map(pick);
    out.set(text.map_or(std::ptr::null(), CStr::as_ptr))?;
    valid(text.is_some())
}

fn look_up(name: &str, out: Out<u64>, version: i32, flags: u64) -> Result<Option<Missing>> {
    valid(flags <= PER_THREAD_DEFAULT_STREAM && version <= config::driver_version())?;
    let newer = version > API_VERSION && config::newer_call().as_deref() == Some(name);
    let known_version = if newer { version } else { version.min(API_VERSION) };
    let call = choose(name, known_version, flags == PER_THREAD_DEFAULT_STREAM);
    out.set(call.map_or(0, |call| call.function as u64))?;
    slots::remember(name, version, flags, out.address());
    Ok(call.err())
}

fn choose(
    name: &str,
    version: i32,
    per_thread: bool,
) -> std::result::Result<&'static Call, Missing> {
    let named = || TABLES.iter().copied().flatten().filter(|call| has_base_name(call.symbol, name));
    named().next().ok_or(Missing::Symbol)?;
    named()
        .filter(|call| call.since <= version && (per_thread || !is_per_thread(call.symbol)))
        .max_by_key(|call| (is_per_thread(call.symbol), call.since))
        .ok_or(Missing::Version)
}

fn has_base_name(symbol: &str, name: &str) -> bool {
    symbol.starts_with(name) && symbol.split('_').next() == Some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_and_the_flag_choose_the_symbol() {
        for (name, version, per_thread, symbol) in [
            ("cuMemAlloc", 3010, false, Ok("cuMemAlloc")),
            ("cuMemAlloc", 13050, true, Ok("cuMemAlloc_v2")),
            ("cuCtxCreate", 12040, false, Ok("cuCtxCreate_v3")),
            ("cuDevicePrimaryCtxReset", 7000, false, Ok("cuDevicePrimaryCtxReset")),
            ("cuMemAllocAsync", 11020, true, Ok("cuMemAllocAsync_ptsz")),
            ("cuMemcpyHtoD", 12000, false, Ok("cuMemcpyHtoD_v2")),
            ("cuMemcpyHtoD", 12000, true, Ok("cuMemcpyHtoD_v2_ptds")),
            ("cuMemAllocAsync", 11000, false, Err(Missing::Version)),
            ("cuMemAlloc_v2", 12000, false, Err(Missing::Symbol)),
            ("", 12000, false, Err(Missing::Symbol)),
        ] {
            assert_eq!(choose(name, version, per_thread).map(|call| call.symbol), symbol);
        }
    }
}
