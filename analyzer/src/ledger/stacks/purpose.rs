//! What a training program's tensor is for, as far as its stack shows.

use std::ops::{Index, IndexMut};

use super::Stacks;
use crate::ledger::FrameRef;
use crate::units::Bytes;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// A module's buffers count too.
    Parameters,
    /// All that the backward pass makes, for parameters or not.
    Gradients,
    OptimizerState,
    /// All that a forward pass makes. Most of what lasts is saved for the backward pass.
    Activations,
    #[default]
    Other,
}

use Purpose::*;

/// By part of a Python file's path and the function's name, where an empty one matches any. The
/// innermost frame that matches decides, since Lightning runs the forward pass inside `step`.
const FRAMES: &[(&str, &str, Purpose)] = &[
    ("/torch/optim/", "_init_group", OptimizerState),
    ("/torch/optim/", "__init__", OptimizerState),
    ("/torch/optim/", "load_state_dict", OptimizerState),
    // SGD makes its momentum in the midst of a step.
    ("/torch/optim/sgd.py", "", OptimizerState),
    ("/bitsandbytes/optim/", "", OptimizerState),
    ("/torch/nn/parallel/distributed.py", "_ddp_init_helper", Gradients),
    ("/torch/nn/parallel/distributed.py", "_pre_forward", Gradients),
    ("/torch/nn/modules/module.py", "_apply", Parameters),
    ("/torch/nn/modules/", "__init__", Parameters),
    ("/torch/nn/parameter.py", "", Parameters),
    ("/transformers/core_model_loading.py", "", Parameters),
    ("/transformers/modeling_utils.py", "from_pretrained", Parameters),
    ("/accelerate/utils/modeling.py", "set_module_tensor_to_device", Parameters),
    ("/model_loader/", "", Parameters),
    ("/torch/nn/modules/module.py", "_call_impl", Activations),
    ("/torch/nn/functional.py", "", Activations),
    ("", "forward", Activations),
    ("", "training_step", Activations),
    ("", "compute_loss", Activations),
];

/// It wraps the `step` of every optimizer, PyTorch's own or not.
const OPTIMIZER: &str = "/torch/optim/optimizer.py";
/// It starts the threads of the backward pass.
const BINDINGS: &str = "/libtorch_python.so";

impl Purpose {
    pub(super) fn shown_by(file: &str, function: &str) -> Option<Self> {
        let mut rows = FRAMES.iter().filter(|(_, name, _)| name.is_empty() || *name == function);
        rows.find(|(path, ..)| file.contains(path)).map(|(.., purpose)| *purpose)
    }
}

impl Stacks {
    /// For a stack of PyTorch's allocator, in a Python whose frames can be read.
    pub(super) fn purpose_of(&self, frames: &[FrameRef]) -> Purpose {
        let python = || frames.iter().filter_map(|id| self.frames[*id].python_function());
        // What PyTorch's own optimizers make outside the functions above is gone after the step.
        let is_others_step = || {
            let mut inner = python().filter(|(file, _)| !file.ends_with("/_contextlib.py"));
            inner.next().is_some_and(|(file, name)| name == "step" && !file.contains("/torch/"))
                && inner.next().is_some_and(|(file, _)| file.ends_with(OPTIMIZER))
        };
        let outermost = frames.iter().rposition(|id| self.frames.kind(*id).is_python);
        let mut beneath = self.paths(&frames[outermost.map_or(0, |at| at + 1)..]);
        match frames.iter().find_map(|id| self.frames.kind(*id).purpose) {
            Some(purpose) => purpose,
            None if beneath.any(|path| path.ends_with(BINDINGS)) => Gradients,
            None if is_others_step() => OptimizerState,
            None => Other,
        }
    }
}

/// The bytes of a process's tensors on one GPU, by purpose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Composition([Bytes; 5]);

impl Composition {
    pub fn total(&self) -> Bytes {
        self.0.iter().copied().sum()
    }

    /// Whether the stacks explain enough of it, a tenth, to be worth showing.
    pub fn is_telling(&self) -> bool {
        (self.total() - self[Other]).0 > self.total().0 / 10
    }
}

impl Index<Purpose> for Composition {
    type Output = Bytes;

    #[inline]
    fn index(&self, purpose: Purpose) -> &Bytes {
        &self.0[purpose as usize]
    }
}

impl IndexMut<Purpose> for Composition {
    #[inline]
    fn index_mut(&mut self, purpose: Purpose) -> &mut Bytes {
        &mut self.0[purpose as usize]
    }
}
