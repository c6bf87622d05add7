//! NVML. It reads the shared tables and nothing else, so it ignores `CUDA_VISIBLE_DEVICES`.

mod records;
mod session;

use crate::args::{In, Out};
use crate::card::{self, Card};
use crate::config;
use crate::status::{Status, code_of};
use records::{Memory, MemoryV2, PciInfo, Process, ProcessV1};
use session::{card_of, find, list_processes, machine};
use std::ffi::c_char;

/// An `nvmlReturn_t`, negated so that it cannot be taken for one of the driver's codes.
const fn error(code: i32) -> Status {
    Status(-code)
}

const UNINITIALIZED: Status = error(1);
const INVALID_ARGUMENT: Status = error(2);
const NOT_SUPPORTED: Status = error(3);
const NOT_FOUND: Status = error(6);
const INSUFFICIENT_SIZE: Status = error(7);
const DRIVER_NOT_LOADED: Status = error(9);
const VERSION_MISMATCH: Status = error(25);

macro_rules! nvml_calls {
    ($($($name:ident),+: fn $args:tt => $body:expr;)*) => {
        $($(nvml_calls!(@one $name $args $body);)+)*
    };
    (@one $name:ident ($($arg:ident: $type:ty),*) $body:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name($($arg: $type),*) -> i32 {
            match Status(code_of(|| $body)) {
                Status::INVALID_VALUE => -INVALID_ARGUMENT.0,
                Status(code) => code.abs(),
            }
        }
    };
}

nvml_calls! {
    nvmlInit, nvmlInit_v2: fn() => session::begin();
    nvmlInitWithFlags: fn(_flags: u32) => session::begin();
    nvmlShutdown: fn() => session::end();
    nvmlSystemGetDriverVersion: fn(out: Out<u8>, room: u32) => text(out, room, "595.00.00");
    nvmlSystemGetNVMLVersion: fn(out: Out<u8>, room: u32) => text(out, room, "13.595.00.00");
    nvmlSystemGetCudaDriverVersion, nvmlSystemGetCudaDriverVersion_v2: fn(out: Out<i32>)
        => out.set(config::driver_version());
    nvmlDeviceGetCount, nvmlDeviceGetCount_v2: fn(out: Out<u32>)
        => out.set(machine()?.cards().len() as u32);
    nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2: fn(index: u32, out: Out<u64>)
        => out.set(find(|card| card == Card(index as usize))?.ok_or(INVALID_ARGUMENT)?);
    nvmlDeviceGetHandleByUUID: fn(uuid: In<c_char>, out: Out<u64>)
        => out.set(find(|card| uuid.text() == Ok(&card.uuid_text()))?.ok_or(NOT_FOUND)?);
    nvmlDeviceGetHandleByPciBusId, nvmlDeviceGetHandleByPciBusId_v2:
        fn(id: In<c_char>, out: Out<u64>)
        => {
            out.set(find(|card| id.text().is_ok_and(|id| card.has_pci_bus_id(id)))?.ok_or(NOT_FOUND)?)
        };
    nvmlDeviceGetIndex, nvmlDeviceGetMinorNumber: fn(device: u64, out: Out<u32>)
        => out.set(card_of(device)?.0 as u32);
    nvmlDeviceGetUUID: fn(device: u64, out: Out<u8>, room: u32)
        => text(out, room, &card_of(device)?.uuid_text());
    nvmlDeviceGetName: fn(device: u64, out: Out<u8>, room: u32)
        => card_of(device).and_then(|_| text(out, room, card::NAME));
    nvmlDeviceGetPciInfo_v2, nvmlDeviceGetPciInfo_v3: fn(device: u64, out: Out<PciInfo>)
        => out.set(PciInfo::of(card_of(device)?));
    nvmlDeviceGetCudaComputeCapability: fn(device: u64, major: Out<i32>, minor: Out<i32>)
        => card_of(device).and_then(|_| major.set(9).and(minor.set(0)));
    nvmlDeviceGetMigMode, nvmlDeviceGetNvLinkRemoteDeviceType, nvmlDeviceGetNvLinkRemotePciInfo_v2:
        fn(device: u64) => card_of(device).and(Err(NOT_SUPPORTED));
    // The first word is a version that includes the size. Zeroes after it mean "on no fabric".
    nvmlDeviceGetGpuFabricInfoV: fn(device: u64, out: Out<u32>) => {
        let bytes = card_of(device).and(out.get())? as usize & 0xff_ffff;
        crate::status::require(matches!(bytes, 36 | 40), VERSION_MISMATCH)?;
        (1..bytes / 4).try_for_each(|word| out.set_at(word, 0))
    };
    nvmlDeviceIsMigDeviceHandle: fn(device: u64, out: Out<u32>)
        => out.set(card_of(device).map(|_| 0)?);
    nvmlDeviceGetMemoryInfo: fn(device: u64, out: Out<Memory>) => {
        let card = card_of(device)?;
        out.set(Memory::of(&machine()?.swept(), card))
    };
    nvmlDeviceGetMemoryInfo_v2: fn(device: u64, out: Out<MemoryV2>) => {
        let card = card_of(device)?;
        crate::status::require(out.cast::<u32>().get()? == MemoryV2::VERSION, VERSION_MISMATCH)?;
        out.set(Memory::of(&machine()?.swept(), card).into())
    };
    nvmlDeviceGetComputeRunningProcesses: fn(device: u64, count: Out<u32>, out: Out<ProcessV1>)
        => list_processes(device, count, out);
    nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetComputeRunningProcesses_v3:
        fn(device: u64, count: Out<u32>, out: Out<Process>) => list_processes(device, count, out);
    nvmlDeviceGetGraphicsRunningProcesses_v2, nvmlDeviceGetGraphicsRunningProcesses_v3,
    nvmlDeviceGetMPSComputeRunningProcesses_v2, nvmlDeviceGetMPSComputeRunningProcesses_v3:
        fn(device: u64, count: Out<u32>, _out: u64) => count.set(card_of(device).map(|_| 0)?);
}

fn text(out: Out<u8>, room: u32, text: &str) -> crate::status::Result {
    crate::status::require(text.len() < room as usize, INSUFFICIENT_SIZE)?;
    out.set_text(text, room as usize)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(code: i32) -> *const c_char {
    let text = match error(code.max(-1)) {
        Status(0) => c"no error",
        UNINITIALIZED => c"NVML is not initialized",
        INVALID_ARGUMENT => c"invalid argument",
        NOT_SUPPORTED => c"not supported",
        NOT_FOUND => c"not found",
        INSUFFICIENT_SIZE => c"the buffer is too small",
        DRIVER_NOT_LOADED => c"no simulated card is configured",
        VERSION_MISMATCH => c"the structure has the wrong version",
        _ => c"unknown error",
    };
    text.as_ptr()
}
