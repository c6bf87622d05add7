//! Calls that PyTorch links to and that are not modelled.

use crate::status::Status;

calls! {
    Ok(());
    cudaDeviceReset, cudaProfilerStart, cudaProfilerStop, cudaMemcpy2DAsync,
    cudaIpcGetEventHandle, cudaIpcOpenEventHandle, cudaGetSymbolAddress, cudaMemcpyToSymbol,
    cudaGraphAddNode, cudaGraphConditionalHandleCreate, cudaGraphDebugDotPrint,
    cudaGraphNodeGetDependencies, cudaGraphRetainUserObject, cudaUserObjectCreate,
    cudaUserObjectRelease, cudaStreamBeginCaptureToGraph, cudaStreamUpdateCaptureDependencies,
    cudaKernelSetAttributeForDevice, cudaLibraryGetGlobal, cudaLibraryGetKernel,
    cudaLibraryGetKernelCount, cudaLibraryGetManaged, cudaLibraryGetUnifiedFunction,
    cudaLibraryLoadData, cudaLibraryLoadFromFile, cudaLibraryUnload: fn() => Err(Status::NOT_SUPPORTED);
}
