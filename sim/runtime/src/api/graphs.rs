//! Calls on captures and graphs.

use crate::args::{Handle, Ordinal, Passed};
use crate::context::{enter_context, start_driver};

forward! {
    start_driver();
    cudaThreadExchangeStreamCaptureMode => cuThreadExchangeStreamCaptureMode(mode: Passed);
}

forward! {
    enter_context();
    cudaStreamBeginCapture => cuStreamBeginCapture(stream: Handle, mode: u32);
    cudaStreamEndCapture => cuStreamEndCapture(stream: Handle, out: Passed);
    cudaStreamIsCapturing => cuStreamIsCapturing(stream: Handle, out: Passed);
    cudaStreamGetCaptureInfo_v2 => cuStreamGetCaptureInfo(
        stream: Handle, status: Passed, id: Passed, graph: Passed, tail: Passed, count: Passed
    );

    cudaGraphGetNodes => cuGraphGetNodes(graph: Handle, out: Passed, count: Passed);
    cudaGraphNodeGetType => cuGraphNodeGetType(node: Handle, out: Passed);
    cudaGraphDestroy => cuGraphDestroy(graph: Handle);
    cudaGraphInstantiate, cudaGraphInstantiateWithFlags
        => cuGraphInstantiateWithFlags(out: Passed, graph: Handle, flags: u64);
    cudaGraphExecUpdate => cuGraphExecUpdate(exec: Handle, graph: Handle, out: Passed);
    cudaGraphUpload => cuGraphUpload(exec: Handle, stream: Handle);
    cudaGraphLaunch => cuGraphLaunch(exec: Handle, stream: Handle);
    cudaGraphExecDestroy => cuGraphExecDestroy(exec: Handle);

    cudaDeviceGraphMemTrim => cuDeviceGraphMemTrim(device: Ordinal);
    cudaDeviceGetGraphMemAttribute
        => cuDeviceGetGraphMemAttribute(device: Ordinal, attribute: u32, out: Passed);
    cudaDeviceSetGraphMemAttribute
        => cuDeviceSetGraphMemAttribute(device: Ordinal, attribute: u32, value: Passed);
}

calls! {
    enter_context();
    // CUDA 13 gave the plain name to CUDA 12's third version.
    cudaStreamGetCaptureInfo, cudaStreamGetCaptureInfo_v3: fn(
        stream: Handle, status: Passed, id: Passed, graph: Passed, tail: Passed, edges: Passed,
        count: Passed
    ) => driver!(cuStreamGetCaptureInfo @ 12030, (stream, status, id, graph, tail, edges, count));
}
