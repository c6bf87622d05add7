//! The libraries that keep memory for themselves, known by their files on a stack.

use super::{RawFrame, Stacks};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// A pool whose tensors we see, unless its hook is absent or was given up.
    PyTorch,
    OpaquePool(&'static str),
    Workspace(&'static str),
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

impl Stacks {
    /// Each frame's file, innermost first.
    pub fn paths<'a>(&'a self, frames: &'a [RawFrame]) -> impl Iterator<Item = &'a str> {
        frames.iter().filter_map(|frame| match frame {
            RawFrame::Native { module, .. } => Some(self.modules[*module].path.as_str()),
            other => other.python_file(),
        })
    }

    pub(super) fn library_of(&self, frames: &[RawFrame]) -> Option<Library> {
        let of_path = |path: &str| LIBRARIES.iter().find(|(part, _)| path.contains(part));
        self.paths(frames).find_map(of_path).map(|(_, library)| *library)
    }
}
