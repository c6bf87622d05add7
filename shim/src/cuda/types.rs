//! The parts of the driver's structures that we read, and how we read the program's memory.

use gputrace_format::{Location, Ordinal};

/// An integer, not an enum: a newer driver has results that we do not know.
pub type CuResult = i32;
pub const SUCCESS: CuResult = 0;
pub const NOT_FOUND: CuResult = 500;

/// Any pointer or handle that we pass on without looking behind it.
pub type Opaque = u64;

/// Reads an argument of a call that the driver has seen. The driver may accept null.
pub fn read<T: Copy>(pointer: *const T) -> Option<T> {
    // SAFETY: the program gave the driver this pointer as a `T`.
    (!pointer.is_null()).then(|| unsafe { pointer.read_unaligned() })
}

/// Reads an address, handle or size of either width; zero if there is none.
pub fn number<T: Copy + Into<u64>>(pointer: *const T) -> u64 {
    read(pointer).map_or(0, Into::into)
}

/// How both `CUmemAllocationProp` and `CUmemPoolProps` begin.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Properties {
    allocation_type: u32,
    handle_types: u32,
    location_type: u32,
    location_id: u32,
}

impl Properties {
    pub fn place(self) -> Location {
        match self.location_type {
            1 => Location::Device(Ordinal(self.location_id)),
            2..=4 => Location::Host,
            // A locality domain, whose first byte is its device.
            6 => Location::Device(Ordinal(self.location_id & 0xff)),
            _ => Location::Unknown,
        }
    }
}

/// An IPC, pool-pointer or fabric handle.
pub type SharedHandle = [u8; 64];

/// `CUipcMemHandle`, which is passed by value.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct IpcHandle(pub SharedHandle);

/// How `CUDA_EXTERNAL_MEMORY_HANDLE_DESC` begins.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ExternalMemory {
    handle_type: u32,
    handle: [u64; 2],
    pub bytes: u64,
}

/// `CUarrayMapInfo`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ArrayMapping {
    resource_type: u32,
    pub array: Opaque,
    pub subresource_type: u32,
    _padding: u32,
    pub subresource: [u32; 8],
    pub operation: u32,
    handle_type: u32,
    pub handle: u64,
    rest: [u64; 3],
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct AllocationNode {
    pub properties: Properties,
    rest_of_properties: [u64; 9],
    access: [u64; 2],
    pub bytes: u64,
    pub address: u64,
}

/// How `CUgraphNodeParams` begins; the rest is an allocation's only if the type says so.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NodeParameters {
    pub node_type: u32,
    reserved: [u32; 3],
    pub allocation: AllocationNode,
}
