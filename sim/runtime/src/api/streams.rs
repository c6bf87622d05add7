//! Calls on streams and events.

use crate::args::{Handle, Passed, Ticket};
use crate::context::enter_context;

forward! {
    enter_context();
    cudaStreamCreateWithFlags => cuStreamCreate(out: Passed, flags: u32);
    cudaStreamCreateWithPriority
        => cuStreamCreateWithPriority(out: Passed, flags: u32, priority: i32);
    cudaStreamDestroy => cuStreamDestroy(stream: Handle);
    cudaStreamQuery => cuStreamQuery(stream: Handle);
    cudaStreamSynchronize => cuStreamSynchronize(stream: Handle);
    cudaStreamGetFlags => cuStreamGetFlags(stream: Handle, out: Passed);
    cudaStreamGetPriority => cuStreamGetPriority(stream: Handle, out: Passed);
    cudaStreamGetId => cuStreamGetId(stream: Handle, out: Passed);
    cudaStreamWaitEvent => cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32);
    cudaStreamAddCallback
        => cuStreamAddCallback(stream: Handle, function: Passed, data: Passed, flags: u32);
    cudaLaunchHostFunc => cuLaunchHostFunc(stream: Handle, function: Passed, data: Passed);

    cudaEventCreateWithFlags => cuEventCreate(out: Passed, flags: u32);
    cudaEventDestroy => cuEventDestroy(event: Handle);
    cudaEventRecord => cuEventRecord(event: Handle, stream: Handle);
    cudaEventRecordWithFlags => cuEventRecordWithFlags(event: Handle, stream: Handle, flags: u32);
    cudaEventQuery => cuEventQuery(event: Handle);
    cudaEventSynchronize => cuEventSynchronize(event: Handle);
    cudaEventElapsedTime, cudaEventElapsedTime_v2
        => cuEventElapsedTime(out: Passed, start: Handle, end: Handle);
    cudaIpcGetEventHandle => cuIpcGetEventHandle(out: Passed, event: Handle);
    cudaIpcOpenEventHandle => cuIpcOpenEventHandle(out: Passed, ticket: Ticket);
}

calls! {
    enter_context();
    cudaStreamCreate: fn(out: Passed) => driver!(cuStreamCreate(out, 0u32));
    cudaEventCreate: fn(out: Passed) => driver!(cuEventCreate(out, 0u32));
}
