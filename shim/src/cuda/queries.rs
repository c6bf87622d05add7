//! What we ask the driver for ourselves. Each call only reads, makes no context, and may be missing.
//! The calls go to the driver itself, past every preload.
//!
//! None may invalidate a stream capture, so every question about an amount of memory is asked through
//! `relaxed`. The others only read the thread's state, or describe a device, a pointer or a graph.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

use gputrace_format::{Device, Driver, Location, Ordinal};

use super::types::{AllocationNode, CuResult, Opaque, SUCCESS};
use crate::loader::{self, Object};

macro_rules! queries {
    ($($field:ident = $symbol:literal ($($type:ty),*);)*) => {
        #[derive(Clone, Copy, Default)]
        pub struct Queries {
            $($field: Option<unsafe extern "C" fn($($type),*) -> CuResult>,)*
            simulated: bool,
        }

        impl Queries {
            fn within(driver: &Object) -> Self {
                Self {
                    $($field: driver.function($symbol).map(|address| {
                        // SAFETY: the documented signature of that symbol.
                        unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> CuResult>(address) }
                    }),)*
                    simulated: driver.function(c"gputrace_sim_version").is_some(),
                }
            }
        }
    };
}

queries! {
    version = c"cuDriverGetVersion" (*mut u32);
    device_count = c"cuDeviceGetCount" (*mut u32);
    uuid = c"cuDeviceGetUuid" (*mut [u8; 16], u32);
    slice_uuid = c"cuDeviceGetUuid_v2" (*mut [u8; 16], u32);
    name = c"cuDeviceGetName" (*mut c_char, i32, u32);
    pci_bus_id = c"cuDeviceGetPCIBusId" (*mut c_char, i32, u32);
    total = c"cuDeviceTotalMem_v2" (*mut u64, u32);
    info = c"cuMemGetInfo_v2" (*mut u64, *mut u64);
    context = c"cuCtxGetCurrent" (*mut u64);
    device = c"cuCtxGetDevice" (*mut u32);
    primary_state = c"cuDevicePrimaryCtxGetState" (u32, *mut u32, *mut i32);
    capturing = c"cuStreamIsCapturing" (Opaque, *mut u32);
    capture_mode = c"cuThreadExchangeStreamCaptureMode" (*mut u32);
    pointer = c"cuPointerGetAttributes" (u32, *const u32, *const *mut c_void, u64);
    pool = c"cuMemPoolGetAttribute" (u64, u32, *mut u64);
    graph_memory = c"cuDeviceGetGraphMemAttribute" (u32, u32, *mut u64);
    nodes = c"cuGraphGetNodes" (Opaque, *mut Opaque, *mut usize);
    node_type = c"cuGraphNodeGetType" (Opaque, *mut u32);
    allocation_node = c"cuGraphMemAllocNodeGetParams" (Opaque, *mut AllocationNode);
    free_node = c"cuGraphMemFreeNodeGetParams" (Opaque, *mut u64);
    child_graph = c"cuGraphChildGraphNodeGetGraph" (Opaque, *mut Opaque);
}

/// Calls a query and gives what it wrote to `$out`.
macro_rules! ask {
    ($query:expr, |$out:ident| ($($argument:expr),*)) => {{
        let mut value = Default::default();
        let $out = &raw mut value;
        // SAFETY: the pointers are to locals of the right size, and the handles are the driver's.
        $query.is_some_and(|query| unsafe { query($($argument),*) } == SUCCESS).then_some(value)
    }};
}

pub struct PooledPointer {
    pub pool: Option<u64>,
    pub place: Location,
    pub is_managed: bool,
}

impl Queries {
    pub fn find() -> Self {
        let is_driver = |object: &Object| object.function(c"cuInit").is_some() && !object.is_ours();
        let is_named = |object: &Object| {
            object
                .path()
                .rsplit(|byte| *byte == b'/')
                .next()
                .is_some_and(|name| name.starts_with(b"libcuda.so"))
        };
        loader::visit(|object| {
            (is_named(object) && is_driver(object)).then(|| Self::within(object))
        })
        .or_else(|| loader::visit(|object| is_driver(object).then(|| Self::within(object))))
        .unwrap_or_default()
    }

    /// `None` before `cuInit`.
    pub(super) fn describe(&self) -> Option<Driver> {
        let count: u32 = ask!(self.device_count, |out| (out))?;
        Some(Driver {
            version: ask!(self.version, |out| (out)).unwrap_or(0),
            simulated: self.simulated,
            visible_devices: std::env::var("CUDA_VISIBLE_DEVICES").ok(),
            devices: (0..count).map(|device| self.describe_device(device)).collect(),
        })
    }

    fn describe_device(&self, device: u32) -> Device {
        let text = |query: Option<unsafe extern "C" fn(*mut c_char, i32, u32) -> CuResult>| {
            let buffer: [[u8; 32]; 4] =
                ask!(query, |out| (<*mut [[u8; 32]; 4]>::cast(out), 127, device))?;
            Some(
                CStr::from_bytes_until_nul(buffer.as_flattened())
                    .ok()?
                    .to_string_lossy()
                    .into_owned(),
            )
        };
        Device {
            uuid: ask!(self.slice_uuid.or(self.uuid), |out| (out, device)).unwrap_or_default(),
            name: text(self.name).unwrap_or_default(),
            pci_bus_id: text(self.pci_bus_id).unwrap_or_default(),
            total_bytes: ask!(self.total, |out| (out, device)).unwrap_or(0),
        }
    }

    #[inline(always)]
    pub(super) fn current_context(&self) -> Option<u64> {
        ask!(self.context, |out| (out)).filter(|context| *context != 0)
    }

    #[inline(always)]
    pub(super) fn current_device(&self) -> Option<Ordinal> {
        ask!(self.device, |out| (out)).map(Ordinal)
    }

    /// The driver tells only of the current device.
    pub fn free_bytes(&self, place: Location) -> Option<u64> {
        let mut total = 0;
        self.current_device().filter(|current| Location::Device(*current) == place)?;
        self.relaxed(|| ask!(self.info, |out| (out, &raw mut total)))
    }

    pub(super) fn primary_is_active(&self, device: u32) -> Option<bool> {
        let mut flags = 0;
        ask!(self.primary_state, |out| (device, &raw mut flags, out)).map(|active: i32| active != 0)
    }

    pub(super) fn is_capturing(&self, stream: Opaque) -> bool {
        ask!(self.capturing, |out| (stream, out)).is_some_and(|status: u32| status != 0)
    }

    pub(super) fn pooled_pointer(&self, address: u64) -> Option<PooledPointer> {
        const ATTRIBUTES: [u32; 4] = [2, 9, 8, 17];
        const HOST: u64 = 1;
        let slots = |out: *mut [u64; 4]| {
            [0, 1, 2, 3].map(|index| out.cast::<u64>().wrapping_add(index).cast::<c_void>())
        };
        let [memory_type, device, is_managed, pool]: [u64; 4] =
            ask!(self.pointer, |out| (4, ATTRIBUTES.as_ptr(), slots(out).as_ptr(), address))?;
        let place = match memory_type {
            0 => return None,
            HOST => Location::Host,
            _ => Location::Device(Ordinal(device as u32)),
        };
        Some(PooledPointer {
            pool: (pool != 0).then_some(pool),
            place,
            is_managed: is_managed != 0,
        })
    }

    pub(super) fn pool_reserve(&self, pool: u64) -> Option<u64> {
        const RESERVED_NOW: u32 = 5;
        self.relaxed(|| ask!(self.pool, |out| (pool, RESERVED_NOW, out)))
    }

    /// The driver counts a pool's query among the calls that invalidate a capture, this thread's or
    /// another's, unless the thread's mode is relaxed meanwhile.
    fn relaxed<T>(&self, query: impl FnOnce() -> Option<T>) -> Option<T> {
        const RELAXED: u32 = 2;
        let (exchange, mut mode) = (self.capture_mode?, RELAXED);
        // SAFETY: it swaps the thread's mode with our local, and the second call swaps it back.
        let mut swap = || unsafe { exchange(&raw mut mode) } == SUCCESS;
        swap().then(|| (query(), swap()).0)?
    }

    pub(super) fn graph_reserve(&self, device: Ordinal) -> Option<u64> {
        const RESERVED_NOW: u32 = 2;
        self.relaxed(|| ask!(self.graph_memory, |out| (device.0, RESERVED_NOW, out)))
    }

    pub(super) fn nodes(&self, graph: Opaque) -> Option<Vec<Opaque>> {
        let mut count: usize = ask!(self.nodes, |out| (graph, null_mut(), out))?;
        let mut nodes = vec![0; count];
        // SAFETY: there is room for `count` nodes.
        (count == 0 || unsafe { self.nodes?(graph, nodes.as_mut_ptr(), &raw mut count) } == SUCCESS)
            .then_some(nodes)
    }

    pub(super) fn node_type(&self, node: Opaque) -> Option<u32> {
        ask!(self.node_type, |out| (node, out))
    }

    pub(super) fn allocation_node(&self, node: Opaque) -> Option<AllocationNode> {
        ask!(self.allocation_node, |out| (node, out))
    }

    pub(super) fn free_node(&self, node: Opaque) -> Option<u64> {
        ask!(self.free_node, |out| (node, out))
    }

    pub(super) fn child_graph(&self, node: Opaque) -> Option<Opaque> {
        ask!(self.child_graph, |out| (node, out))
    }
}
