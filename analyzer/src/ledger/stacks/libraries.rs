//! The libraries that keep memory for themselves, known by their files on a stack.

use super::Stacks;
use crate::ledger::{FrameRef, StackRef};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// A pool whose tensors we see, unless its hook is absent or was given up.
    PyTorch,
    OpaquePool(&'static str),
    Workspace(&'static str),
    /// Its buffers last as long as a communicator, which is made on first use.
    Communicator(&'static str),
}

/// By part of a file's path. The innermost frame that matches decides.
const LIBRARIES: &[(&str, Library)] = &[
    ("/libc10_cuda.so", Library::PyTorch),
    ("/cupy/cuda/memory.", Library::OpaquePool("CuPy")),
    ("/xla_cuda_plugin.so", Library::OpaquePool("XLA")),
    ("/libtensorflow_framework.so", Library::OpaquePool("TensorFlow")),
    ("/librmm.so", Library::OpaquePool("RMM")),
    ("/rmm/pylibrmm/", Library::OpaquePool("RMM")),
    ("/libggml-cuda.so", Library::OpaquePool("ggml")),
    ("/numba/cuda/cudadrv/driver.py", Library::OpaquePool("Numba")),
    ("/tinygrad/device.py", Library::OpaquePool("tinygrad")),
    ("/libcublas", Library::Workspace("cuBLAS")),
    ("/libcudnn", Library::Workspace("cuDNN")),
    ("/libcusolver", Library::Workspace("cuSOLVER")),
    ("/libcusparse", Library::Workspace("cuSPARSE")),
    ("/libcufft", Library::Workspace("cuFFT")),
    ("/libcurand", Library::Workspace("cuRAND")),
];

/// These count only where no other library is on the stack, since a pool may draw on them.
const COMMUNICATORS: &[(&str, Library)] = &[
    ("/libnccl", Library::Communicator("NCCL")),
    ("/libnvshmem_host", Library::Communicator("NVSHMEM")),
];

/// The files that make cuFFT plans for a cache with a limit.
const PLAN_CACHES: [&str; 2] = ["/libtorch_cuda.so", "/cupy/fft/"];

impl Library {
    pub(super) fn in_file(path: &str) -> Option<Self> {
        let mut rows = LIBRARIES.iter().chain(COMMUNICATORS);
        rows.find(|(part, _)| path.contains(part)).map(|(_, library)| *library)
    }

    /// The one that a stack counts for, of those on it. They come innermost first.
    pub(super) fn deciding(libraries: impl Iterator<Item = Self>) -> Option<Self> {
        libraries.min_by_key(|library| matches!(library, Self::Communicator(_)))
    }
}

impl Stacks {
    pub(in crate::ledger) fn declare_pool(&mut self, name: String, path: String) {
        self.declared_pools.push((name, path));
    }

    /// The pool that the stack allocates for, if its inside is not visible. PyTorch is left aside.
    pub fn opaque_pool_at(&self, stack: StackRef) -> Option<&str> {
        let passes = |part: &str| self.paths(&self[stack].frames).any(|path| path.contains(part));
        let declared = self.declared_pools.iter().find(|(_, path)| passes(path));
        match (declared, self[stack].library) {
            (Some((name, _)), _) => Some(name),
            (None, Some(Library::OpaquePool(name))) => Some(name),
            _ => None,
        }
    }

    /// Each frame's file, innermost first.
    pub(super) fn paths<'a>(&'a self, frames: &'a [FrameRef]) -> impl Iterator<Item = &'a str> {
        frames.iter().filter_map(|id| self.frames[*id].path(&self.modules))
    }

    /// cuFFT, if the stack is making a plan for a framework's cache.
    pub(super) fn plan_cache_of(
        &self,
        frames: &[FrameRef],
        library: Option<Library>,
    ) -> Option<&'static str> {
        let is_cache = |path: &str| PLAN_CACHES.iter().any(|part| path.contains(part));
        (library == Some(Library::Workspace("cuFFT")) && self.paths(frames).any(is_cache))
            .then_some("cuFFT")
    }
}
