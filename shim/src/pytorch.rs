//! PyTorch's tensors. Its caching allocator tells its profiler of each one, through two functions
//! that we stand in front of. They are no public API, so our sum is checked against the total that
//! they pass. The allocator's lock for the device is held throughout.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

use gputrace_format::{Location, OUT_OF_MEMORY, Ordinal, Record, TensorEvent, Unseen};

use crate::loader::{Next, Object};
use crate::process::{Process, settings};
use crate::recorder::{Inside, Recorder, observe, observe_routine};
use crate::{holders, pytest};

const CUDA: u8 = 1;

static USAGE: Next = Next::new(c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
static REFUSAL: Next = Next::new(c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");

/// `c10::Device`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Device {
    kind: u8,
    index: u8,
}

#[derive(Default)]
pub struct State {
    has_given_up: AtomicBool,
    /// The bytes of live tensors, by device.
    sums: [[AtomicI64; 16]; 16],
}

#[unsafe(export_name = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE")]
extern "C-unwind" fn usage(
    address: u64,
    change: i64,
    allocated: i64,
    reserved: i64,
    device: Device,
) {
    if let Some(inside) = enter_for(device) {
        observe_routine(&inside, |it| record_change(it, address, change, allocated, device.index));
    }
    // SAFETY: the function that this one hides, if there is one, with its own arguments.
    let real = unsafe {
        std::mem::transmute::<usize, Option<extern "C-unwind" fn(u64, i64, i64, i64, Device)>>(
            USAGE.permanent(),
        )
    };
    real.inspect(|real| real(address, change, allocated, reserved, device));
}

#[unsafe(export_name = "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE")]
extern "C-unwind" fn refusal(bytes: u64, allocated: i64, reserved: i64, device: Device) {
    if let Some(inside) = enter_for(device) {
        let place = Location::Device(Ordinal(device.index.into()));
        observe(&inside, |recorder| {
            recorder.failure("PyTorch", OUT_OF_MEMORY, bytes, place);
            holders::notice_refusal();
        });
    }
    // SAFETY: as above.
    let real = unsafe {
        std::mem::transmute::<usize, Option<extern "C-unwind" fn(u64, i64, i64, Device)>>(
            REFUSAL.permanent(),
        )
    };
    real.inspect(|real| real(bytes, allocated, reserved, device));
}

/// `None` unless that device's tensors are recorded. A forked child frees its parent's tensors, and has
/// no driver of its own to lose them.
#[inline]
fn enter_for(device: Device) -> Option<Inside> {
    let is_traced = |process: &Process| {
        process.cuda.has_driver() && !process.pytorch.has_given_up.load(Relaxed)
    };
    (device.kind == CUDA
        && settings::get().tensor_limit != 0
        && Process::running().is_some_and(is_traced))
    .then(Inside::enter)?
}

fn record_change(recorder: &mut Recorder, address: u64, change: i64, theirs: i64, device: u8) {
    let process = recorder.process;
    let sum = &process.pytorch.sums.as_flattened()[usize::from(device)];
    // The allocator's lock keeps other threads from this sum.
    let ours = sum.load(Relaxed).wrapping_add(change);
    sum.store(ours, Relaxed);
    let is_full = process.writer().is_some_and(|writer| {
        !writer.has_room_for_tensors() || writer.length() > settings::get().tensor_limit
    });
    if ours != theirs || is_full {
        process.pytorch.has_given_up.store(true, Relaxed);
        process.record(&Record::Unseen(if is_full {
            Unseen::TensorVolume
        } else {
            Unseen::TensorTotals { ours, theirs }
        }));
    } else {
        let origin = (change > 0).then(|| recorder.origin());
        if origin.is_none() {
            pytest::notice_free(recorder);
        }
        process.record_tensor(TensorEvent {
            address,
            bytes: change.unsigned_abs(),
            device,
            origin,
        });
    }
}

/// The exported functions, over several releases, of the source file that keeps cuBLAS's handles.
const BLAS_HANDLES: [&CStr; 8] = [
    c"_ZN2at4cuda21clearCublasWorkspacesEv",
    c"_ZN2at4cuda33cublas_handle_stream_to_workspaceEv",
    c"_ZN2at4cuda24getCurrentCUDABlasHandleEv",
    c"_ZN2at4cuda24getCurrentCUDABlasHandleEb",
    c"_ZN2at4cuda26getCurrentCUDABlasLtHandleEv",
    c"_ZN2at4cuda22getCUDABlasLtWorkspaceEv",
    c"_ZN2at4cuda22getCUDABlasLtWorkspaceEm",
    c"_ZN2at4cuda37getCurrentCUDABlasHandleWithWorkspaceEv",
];

/// Where that file's code is. Its unexported functions lie between the exported ones.
pub fn workspace_code(object: &Object) -> Option<Range<u64>> {
    const ONE_FILE: u64 = 64 << 10;
    object.function(BLAS_HANDLES[0])?;
    let functions = BLAS_HANDLES.iter().filter_map(|name| object.function_extent(name));
    functions
        .reduce(|all, one| all.start.min(one.start)..all.end.max(one.end))
        .filter(|all| all.end - all.start < ONE_FILE)
}

/// The function that makes the state of cuDNN's dropout in a recurrent network, a tensor that PyTorch
/// keeps for each card.
pub fn dropout_code(object: &Object) -> Option<Range<u64>> {
    object.function_extent(c"_ZN2at6native25_cudnn_init_dropout_stateEdblSt8optionalIN3c1010ScalarTypeEES1_INS2_6LayoutEES1_INS2_6DeviceEES1_IbE")
}
