//! Calls on contexts.

use crate::args::Out;
use crate::driver::device::MULTIPROCESSORS;
use crate::driver::{Handle, Ordinal, thread};
use crate::status::{Status, valid};

/// `CUdevResource`, for multiprocessors.
#[repr(C)]
struct Resource {
    kind: u32,
    _private: [u32; 23],
    count: i32,
    smallest_partition: u32,
    alignment: u32,
    _rest: [u32; 9],
}

const ALL_MULTIPROCESSORS: Resource = Resource {
    kind: 1,
    _private: [0; 23],
    count: MULTIPROCESSORS,
    smallest_partition: 8,
    alignment: 8,
    _rest: [0; 9],
};

/// Resources make no difference to memory, so one descriptor stands for all.
const RESOURCE_DESCRIPTOR: Handle = 0x5e00_0000_0000;

calls! {
    with d;
    cuCtxCreate @ 2000 fn(out: Out<Handle>, flags: u32, device: Ordinal) => out.fill(|| {
        let handle = d.create_context(flags, device)?;
        d.context(handle)?.is_narrow = true;
        Ok(handle)
    });
    cuCtxCreate_v2 @ 3020 fn(out: Out<Handle>, flags: u32, device: Ordinal)
        => out.fill(|| d.create_context(flags, device));
    cuCtxCreate_v3 @ 11040
        fn(out: Out<Handle>, _list: u64, _count: i32, flags: u32, device: Ordinal)
        => out.fill(|| d.create_context(flags, device));
    cuCtxCreate_v4 @ 12050 fn(out: Out<Handle>, _params: u64, flags: u32, device: Ordinal)
        => out.fill(|| d.create_context(flags, device));
    cuCtxDestroy @ 2000, cuCtxDestroy_v2 @ 4000 fn(context: Handle) => d.destroy_context(context);
    cuCtxAttach @ 2000 fn(out: Out<Handle>, flags: u32)
        => out.fill(|| valid(flags == 0).and_then(|()| d.attach_context()));
    cuCtxDetach @ 2000 fn(context: Handle) => d.detach_context(context);
    cuCtxPushCurrent @ 2000, cuCtxPushCurrent_v2 @ 4000 fn(context: Handle)
        => d.push_context(context);
    cuCtxPopCurrent @ 2000, cuCtxPopCurrent_v2 @ 4000 fn(out: Out<Handle>)
        => thread::pop_context().map(|top| out.offer(top)).ok_or(Status::INVALID_CONTEXT);
    cuCtxSetCurrent @ 4000 fn(context: Handle) => d.set_context(context);
    cuCtxGetCurrent @ 4000 fn(out: Out<Handle>) => out.set(thread::top_context().unwrap_or(0));
    cuCtxGetDevice @ 2000 fn(out: Out<Ordinal>) => out.set(d.context(0)?.device);
    cuCtxGetDevice_v2 @ 13000 fn(out: Out<Ordinal>, context: Handle)
        => out.set(d.context(context)?.device);
    cuCtxGetId @ 12000 fn(context: Handle, out: Out<u64>) => out.set(d.context(context)?.id);
    cuCtxGetApiVersion @ 3020 fn(context: Handle, out: Out<u32>)
        => out.set(d.context(context).map(|_| 3020)?);
    cuCtxGetFlags @ 7000 fn(out: Out<u32>) => out.set(d.context(0)?.flags);
    cuCtxSetFlags @ 12010 fn(flags: u32) => d.context(0).map(|context| context.flags = flags);
    cuCtxGetLimit @ 3010 fn(out: Out<u64>, limit: u32) => out.set(*d.limit(limit)?);
    cuCtxSetLimit @ 3010 fn(limit: u32, value: u64) => d.limit(limit).map(|limit| *limit = value);
    cuCtxGetStreamPriorityRange @ 5050 fn(least: Out<i32>, greatest: Out<i32>)
        => d.current().map(|_| (least.offer(0), greatest.offer(-5))).map(drop);
    cuCtxSynchronize @ 2000 fn() => d.synchronize_context(0);
    cuCtxSynchronize_v2 @ 13000 fn(context: Handle) => d.synchronize_context(context);
    cuCtxEnablePeerAccess @ 4000 fn(peer: Handle, _flags: u32) => d.context(peer).map(drop);
    cuCtxDisablePeerAccess @ 4000 fn(peer: Handle) => d.context(peer).map(drop);

    cuDevicePrimaryCtxRetain @ 7000 fn(out: Out<Handle>, device: Ordinal)
        => out.fill(|| d.retain_primary(device));
    // Before CUDA 11, releasing a context that was not retained was no error.
    cuDevicePrimaryCtxRelease @ 7000 fn(device: Ordinal) => match d.release_primary(device) {
        Err(Status::INVALID_CONTEXT) => Ok(()),
        other => other,
    };
    cuDevicePrimaryCtxRelease_v2 @ 11000 fn(device: Ordinal) => d.release_primary(device);
    cuDevicePrimaryCtxReset @ 7000, cuDevicePrimaryCtxReset_v2 @ 11000 fn(device: Ordinal)
        => d.reset_primary(device);
    cuDevicePrimaryCtxSetFlags @ 7000, cuDevicePrimaryCtxSetFlags_v2 @ 11000
        fn(device: Ordinal, flags: u32) => d.primary(device).map(|primary| primary.flags = flags);
    cuDevicePrimaryCtxGetState @ 7000 fn(device: Ordinal, flags: Out<u32>, active: Out<i32>)
        => {
            d.primary(device).and_then(|it| flags.set(it.flags).and(active.set(it.charge.is_some().into())))
        };

    cuDeviceGetDevResource @ 12040 fn(device: Ordinal, out: Out<Resource>, kind: u32)
        => d.device(device).and(valid(kind == 1)).and_then(|()| out.set(ALL_MULTIPROCESSORS));
    cuDevResourceGenerateDesc @ 12040 fn(out: Out<Handle>, resources: u64, count: u32)
        => out.fill(|| valid(resources != 0 && count > 0).map(|()| RESOURCE_DESCRIPTOR));
    cuGreenCtxCreate @ 12040 fn(out: Out<Handle>, resources: Handle, device: Ordinal, _flags: u32)
        => out.fill(|| {
            valid(resources == RESOURCE_DESCRIPTOR).and_then(|()| d.create_green_context(device))
        });
    cuGreenCtxDestroy @ 12040 fn(green: Handle) => d.destroy_green_context(green);
    cuCtxFromGreenCtx @ 12040 fn(out: Out<Handle>, green: Handle)
        => out.set(d.green_context(green)?);
    cuGreenCtxStreamCreate @ 12050 fn(out: Out<Handle>, green: Handle, flags: u32, priority: i32)
        => out.fill(|| d.create_stream(d.green_context(green)?, flags, priority));
}
