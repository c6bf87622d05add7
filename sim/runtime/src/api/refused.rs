//! Calls that PyTorch links to and that are not modelled.

use crate::status::Status;

calls! {
    Ok(());
    cudaDeviceReset, cudaProfilerStart, cudaProfilerStop, cudaGetSymbolAddress, cudaMemcpyToSymbol,
    cudaGraphAddNode, cudaGraphConditionalHandleCreate, cudaGraphDebugDotPrint,
    cudaGraphNodeGetDependencies, cudaGraphRetainUserObject, cudaUserObjectCreate,
    cudaUserObjectRelease, cudaStreamBeginCaptureToGraph, cudaStreamUpdateCaptureDependencies,
    cudaLibraryGetGlobal, cudaLibraryGetKernelCount, cudaLibraryGetManaged,
    cudaLibraryGetUnifiedFunction: fn() => Err(Status::NOT_SUPPORTED);
}
