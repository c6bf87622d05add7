//! The hooked calls. `tests/driver_calls.toml` gives the reason for each memory call that is not here.

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;

use gputrace_format::{Key, Kind, Overhead, Target};

use super::array_size::{Descriptor, Descriptor3d};
use super::call::Call;
use super::hook::{Hook, ROUTES, hooks};
use super::types::*;
use super::{arrays, contexts, graphs, linear, lookup, pools, sharing, vmm};
use crate::loader::Next;
use crate::recorder::Inside;

hooks! { call;
    cuGetProcAddress @ 11030 fn(name: *const c_char, out: *mut usize, version: i32, flags: u64)
        => lookup::by_version(call, name, out, version, flags);
    cuGetProcAddress_v2 @ 12000
        fn(name: *const c_char, out: *mut usize, version: i32, flags: u64, status: Opaque)
        => lookup::by_version(call, name, out, version, flags);

    // Linear memory. The first versions have 32-bit addresses and sizes.
    cuMemAlloc @ 2000 fn(out: *mut u32, bytes: u32)
        => linear::allocate(call, Kind::Plain, out, bytes.into());
    cuMemAlloc_v2 @ 3020 fn(out: *mut u64, bytes: u64)
        => linear::allocate(call, Kind::Plain, out, bytes);
    cuMemAllocManaged @ 6000 fn(out: *mut u64, bytes: u64, flags: u32)
        => linear::allocate(call, Kind::Managed, out, bytes);
    cuMemAllocPitch @ 2000 fn(out: *mut u32, pitch: *mut u32, width: u32, height: u32, element: u32)
        => linear::allocate_pitched(call, out, pitch, width, height);
    cuMemAllocPitch_v2 @ 3020
        fn(out: *mut u64, pitch: *mut u64, width: u64, height: u64, element: u32)
        => linear::allocate_pitched(call, out, pitch, width, height);
    cuMemFree @ 2000 fn(address: u32) => pools::free(call, address.into());
    cuMemFree_v2 @ 3020 fn(address: u64) => pools::free(call, address);
    cuMemGetInfo @ 2000 fn(free: *mut u32, total: *mut u32) => linear::report_free(call, free, total);
    cuMemGetInfo_v2 @ 3020 fn(free: *mut u64, total: *mut u64)
        => linear::report_free(call, free, total);

    // Pinned host memory.
    cuMemAllocHost @ 2000 fn(out: *mut u64, bytes: u32)
        => linear::allocate(call, Kind::Pinned, out, bytes.into());
    cuMemAllocHost_v2 @ 3020 fn(out: *mut u64, bytes: u64)
        => linear::allocate(call, Kind::Pinned, out, bytes);
    cuMemHostAlloc @ 2020 fn(out: *mut u64, bytes: u64, flags: u32)
        => linear::allocate(call, Kind::Pinned, out, bytes);
    cuMemFreeHost @ 2000 fn(address: u64) => call.release(Key::Pointer(address));
    cuMemHostRegister @ 4000, cuMemHostRegister_v2 @ 6050 fn(address: u64, bytes: u64, flags: u32)
        => linear::register(call, address, bytes);
    cuMemHostUnregister @ 4000 fn(address: u64) => call.release(Key::Registered(address));

    // Arrays.
    cuArrayCreate @ 2000 fn(out: *mut u64, shape: *const Descriptor<u32>)
        => arrays::create(call, out, shape, 1);
    cuArrayCreate_v2 @ 3020 fn(out: *mut u64, shape: *const Descriptor<u64>)
        => arrays::create(call, out, shape, 1);
    cuArray3DCreate @ 2000 fn(out: *mut u64, shape: *const Descriptor3d<u32>)
        => arrays::create(call, out, shape, 1);
    cuArray3DCreate_v2 @ 3020 fn(out: *mut u64, shape: *const Descriptor3d<u64>)
        => arrays::create(call, out, shape, 1);
    cuMipmappedArrayCreate @ 5000 fn(out: *mut u64, shape: *const Descriptor3d<u64>, levels: u32)
        => arrays::create(call, out, shape, levels);
    cuArrayDestroy @ 2000, cuMipmappedArrayDestroy @ 5000 fn(array: u64)
        => call.release(Key::Array(array));
    cuMemMapArrayAsync @ 11010, cuMemMapArrayAsync_ptsz @ 11010
        fn(list: *const ArrayMapping, count: u32, stream: Opaque)
        => arrays::map(call, list, count);

    // Stream-ordered memory. A pool gives memory back to the card when the program synchronizes.
    cuMemAllocAsync @ 11020, cuMemAllocAsync_ptsz @ 11020
        fn(out: *mut u64, bytes: u64, stream: Opaque)
        => pools::allocate(call, out, bytes, stream);
    cuMemAllocFromPoolAsync @ 11020, cuMemAllocFromPoolAsync_ptsz @ 11020
        fn(out: *mut u64, bytes: u64, pool: u64, stream: Opaque)
        => pools::allocate(call, out, bytes, stream);
    cuMemFreeAsync @ 11020, cuMemFreeAsync_ptsz @ 11020 fn(address: u64, stream: Opaque)
        => pools::free_in_order(call, address, stream);
    cuMemPoolDestroy @ 11020 fn(pool: u64) => pools::destroy(call, pool);
    cuMemPoolTrimTo @ 11020 fn(pool: u64, keep: u64) => pools::may_shrink(call);
    cuStreamSynchronize @ 2000, cuStreamSynchronize_ptsz @ 7000, cuEventSynchronize @ 2000, cuCtxSynchronize_v2 @ 13000
        fn(object: Opaque)
        => pools::may_shrink(call);
    cuCtxSynchronize @ 2000 fn() => pools::may_shrink(call);

    // Graphs.
    cuGraphAddMemAllocNode @ 11040
        fn(out: Opaque, graph: Opaque, after: Opaque, count: u64, node: *mut AllocationNode)
        => graphs::add_allocation(call, node);
    cuGraphAddNode @ 12020
        fn(out: Opaque, graph: Opaque, after: Opaque, count: u64, node: *mut NodeParameters)
        => graphs::add_node(call, node);
    cuGraphAddNode_v2 @ 12030, cuGraphAddNode_v3 @ 13040
        fn(out: Opaque, graph: Opaque, after: Opaque, edges: Opaque, count: u64, node: *mut NodeParameters)
        => graphs::add_node(call, node);
    cuGraphInstantiate @ 10000, cuGraphInstantiate_v2 @ 11000
        fn(out: *mut u64, graph: Opaque, culprit: Opaque, log: Opaque, length: u64)
        => graphs::instantiate(call, out, graph);
    cuGraphInstantiateWithFlags @ 11040, cuGraphInstantiateWithParams @ 12000, cuGraphInstantiateWithParams_ptsz @ 12000
        fn(out: *mut u64, graph: Opaque, options: u64)
        => graphs::instantiate(call, out, graph);
    cuGraphExecUpdate @ 10020 fn(executable: u64, graph: Opaque, culprit: Opaque, outcome: Opaque)
        => graphs::update(call, executable, graph);
    cuGraphExecUpdate_v2 @ 12000 fn(executable: u64, graph: Opaque, outcome: Opaque)
        => graphs::update(call, executable, graph);
    cuGraphUpload @ 11010, cuGraphUpload_ptsz @ 11010 fn(executable: u64, stream: Opaque)
        => pools::may_shrink(call);
    cuGraphLaunch @ 10000, cuGraphLaunch_ptsz @ 10000 fn(executable: u64, stream: Opaque)
        => graphs::launch(call, executable);
    cuGraphExecDestroy @ 10000 fn(executable: u64) => graphs::destroy(call, executable);
    cuDeviceGraphMemTrim @ 11040 fn(device: u32) => pools::may_shrink(call);

    // Virtual memory management, multicast objects and logical endpoints.
    cuMemCreate @ 10020 fn(out: *mut u64, bytes: u64, properties: *const Properties, flags: u64)
        => vmm::create(call, out, bytes, properties);
    cuMemRelease @ 10020 fn(handle: u64) => call.release(Key::Handle(handle));
    cuMemRetainAllocationHandle @ 11000 fn(out: *mut u64, address: u64)
        => vmm::retain(call, out, address);
    cuMemMap @ 10020 fn(address: u64, bytes: u64, offset: u64, handle: u64, flags: u64)
        => vmm::map(call, address, bytes, handle);
    cuMemUnmap @ 10020 fn(address: u64, bytes: u64) => vmm::unmap(call, address, bytes);
    cuMulticastCreate @ 12010 fn(out: *mut u64, properties: Opaque)
        => vmm::create_holder(call, || Key::Handle(number(out)));
    cuMulticastBindMem @ 12010
        fn(group: u64, offset: u64, handle: u64, from: u64, bytes: u64, flags: u64)
        => vmm::bind(call, Key::Handle(group), offset, bytes, Target::Handle(handle));
    cuMulticastBindMem_v2 @ 13010
        fn(group: u64, device: u32, offset: u64, handle: u64, from: u64, bytes: u64, flags: u64)
        => vmm::bind(call, Key::Handle(group), offset, bytes, Target::Handle(handle));
    cuMulticastBindAddr @ 12010 fn(group: u64, offset: u64, address: u64, bytes: u64, flags: u64)
        => vmm::bind(call, Key::Handle(group), offset, bytes, Target::Address(address));
    cuMulticastBindAddr_v2 @ 13010
        fn(group: u64, device: u32, offset: u64, address: u64, bytes: u64, flags: u64)
        => vmm::bind(call, Key::Handle(group), offset, bytes, Target::Address(address));
    cuMulticastUnbind @ 12010 fn(group: u64, device: u32, offset: u64, bytes: u64)
        => vmm::unbind(call, Key::Handle(group), device, offset, bytes);
    cuLogicalEndpointCreate @ 13030 fn(endpoint: u32, properties: Opaque)
        => vmm::create_holder(call, || Key::Endpoint(endpoint));
    cuLogicalEndpointImport @ 13030 fn(endpoint: u32, shared: Opaque, handle_type: u32)
        => vmm::create_holder(call, || Key::Endpoint(endpoint));
    cuLogicalEndpointBindMem @ 13030
        fn(endpoint: u32, device: u32, offset: u64, handle: u64, from: u64, bytes: u64, flags: u64)
        => vmm::bind(call, Key::Endpoint(endpoint), offset, bytes, Target::Handle(handle));
    cuLogicalEndpointBindAddr @ 13030
        fn(endpoint: u32, device: u32, offset: u64, address: u64, bytes: u64, flags: u64)
        => vmm::bind(call, Key::Endpoint(endpoint), offset, bytes, Target::Address(address));
    cuLogicalEndpointUnbind @ 13030 fn(endpoint: u32, device: u32, offset: u64, bytes: u64)
        => vmm::unbind(call, Key::Endpoint(endpoint), device, offset, bytes);
    cuLogicalEndpointDestroy @ 13030 fn(endpoint: u32) => call.release(Key::Endpoint(endpoint));

    // Memory shared between processes, or with other APIs.
    cuIpcGetMemHandle @ 4010, cuMemPoolExportPointer @ 11020 fn(out: *mut SharedHandle, address: u64)
        => sharing::export_pointer(call, out, address);
    cuIpcOpenMemHandle @ 4010, cuIpcOpenMemHandle_v2 @ 11000
        fn(out: *mut u64, handle: IpcHandle, flags: u32)
        => sharing::open(call, out, &handle.0);
    cuIpcCloseMemHandle @ 4010 fn(address: u64) => call.release(Key::Pointer(address));
    cuMemPoolImportPointer @ 11020 fn(out: *mut u64, pool: u64, handle: *const SharedHandle)
        => sharing::import_pointer(call, out, handle);
    cuMemExportToShareableHandle @ 10020 fn(out: Opaque, handle: u64, handle_type: u32, flags: u64)
        => sharing::export_handle(call, out, handle, handle_type);
    cuMemImportFromShareableHandle @ 10020 fn(out: *mut u64, shared: Opaque, handle_type: u32)
        => sharing::import_handle(call, out, shared, handle_type);
    cuImportExternalMemory @ 10000 fn(out: *mut u64, description: *const ExternalMemory)
        => sharing::import_external(call, out, description);
    cuDestroyExternalMemory @ 10000 fn(memory: u64) => call.release(Key::External(memory));

    // Contexts.
    cuCtxCreate @ 2000, cuCtxCreate_v2 @ 3020 fn(out: *mut u64, flags: u32, device: u32)
        => contexts::create(call, out, device);
    cuCtxCreate_v3 @ 11040 fn(out: *mut u64, affinity: Opaque, count: i32, flags: u32, device: u32)
        => contexts::create(call, out, device);
    cuCtxCreate_v4 @ 12050 fn(out: *mut u64, options: Opaque, flags: u32, device: u32)
        => contexts::create(call, out, device);
    cuCtxDestroy @ 2000, cuCtxDestroy_v2 @ 4000 fn(context: u64) => contexts::destroy(call, context);
    cuCtxDetach @ 2000 fn(context: u64) => contexts::detach(call, context);
    cuDevicePrimaryCtxRetain @ 7000 fn(out: *mut u64, device: u32)
        => contexts::retain_primary(call, out, device);
    cuDevicePrimaryCtxRelease @ 7000, cuDevicePrimaryCtxRelease_v2 @ 11000 fn(device: u32)
        => contexts::release_primary(call, device);
    cuDevicePrimaryCtxReset @ 7000, cuDevicePrimaryCtxReset_v2 @ 11000 fn(device: u32)
        => contexts::reset_primary(call, device);
    cuGreenCtxCreate @ 12040 fn(out: *mut u64, resources: Opaque, device: u32, flags: u32)
        => contexts::create_green(call, out, device);
    cuGreenCtxDestroy @ 12040 fn(context: u64) => contexts::destroy_green(call, context);

    // Memory that no call sizes.
    cuCtxSetLimit @ 3010 fn(limit: u32, value: u64) => call.overhead(Overhead::Limit);
    cuModuleLoad @ 2000, cuModuleLoadData @ 2000, cuModuleLoadFatBinary @ 2000
        fn(out: Opaque, code: Opaque)
        => call.overhead(Overhead::Code);
    cuModuleLoadDataEx @ 2010
        fn(out: Opaque, code: Opaque, count: u32, options: Opaque, values: Opaque)
        => call.overhead(Overhead::Code);
    cuLibraryLoadData @ 12000, cuLibraryLoadFromFile @ 12000
        fn(out: Opaque, code: Opaque, jit: Opaque, jit_values: Opaque, jit_count: u32, options: Opaque, values: Opaque, count: u32)
        => call.overhead(Overhead::Code);
}
