//! Memory that a library keeps for itself: pools, workspaces and contexts. In an abandoned process
//! it is all leaked.

use super::{Case, GROWING, Item, Reason, accused};
use crate::ledger::{Ledger, Nature, RawFrame, StackRef};

/// By part of a file's path. The innermost frame that matches decides.
const LIBRARIES: &[(&str, Reason)] = &[
    ("/libc10_cuda.so", Reason::OpaquePool("PyTorch")),
    ("/cupy/cuda/memory.", Reason::OpaquePool("CuPy")),
    ("/xla_cuda_plugin.so", Reason::OpaquePool("XLA")),
    ("/libtensorflow_framework.so", Reason::OpaquePool("TensorFlow")),
    ("/librmm.so", Reason::OpaquePool("RMM")),
    ("/libggml-cuda.so", Reason::OpaquePool("ggml")),
    ("/numba/cuda/cudadrv/driver.py", Reason::OpaquePool("Numba")),
    ("/tinygrad/device.py", Reason::OpaquePool("tinygrad")),
    ("/libcublas", Reason::Workspace("cuBLAS")),
    ("/libcudnn", Reason::Workspace("cuDNN")),
    ("/libcusolver", Reason::Workspace("cuSOLVER")),
    ("/libcusparse", Reason::Workspace("cuSPARSE")),
    ("/libcufft", Reason::Workspace("cuFFT")),
    ("/libcurand", Reason::Workspace("cuRAND")),
];

fn library_of(ledger: &Ledger, stack: StackRef) -> Option<Reason> {
    ledger.stacks.all[stack].frames.iter().find_map(|frame| {
        let path = match frame {
            RawFrame::Native { module, .. } => &ledger.stacks.modules[*module].path,
            other => other.python_file()?,
        };
        LIBRARIES.iter().find(|(part, _)| path.contains(part)).map(|(_, reason)| *reason)
    })
}

pub(super) fn apply(case: &Case, items: &mut [Item]) {
    let with_memory = items.iter().filter(|item| item.leftover.facts.nature != Nature::Context);
    let with_memory: foldhash::HashSet<_> =
        with_memory.map(|item| item.leftover.facts.process).collect();
    for item in accused(items) {
        let (facts, is_abandoned) = (&item.leftover.facts, case.is_abandoned(item.leftover));
        let is_growing = item.leftover.streak >= GROWING;
        item.reason = match (facts.nature, library_of(case.ledger, facts.stack)) {
            (Nature::Context, _) => {
                (is_abandoned && is_growing && !with_memory.contains(&facts.process))
                    .then_some(Reason::ContextPile)
            }
            _ if is_abandoned => item.reason,
            (Nature::Cache, _) => Some(Reason::Cache),
            (_, Some(Reason::Workspace(_))) if is_growing => Some(Reason::Growing),
            (_, library) => library.or(item.reason),
        };
    }
}
