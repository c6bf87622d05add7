//! What a training program's tensors are for, and what to do about the largest part.

use schemars::JsonSchema;
use serde::Serialize;

use crate::ledger::{self, Purpose};
use crate::units::Bytes;

/// PyTorch's tensors in one process on one card, by what their stacks show them to be for.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Composition {
    /// With the modules' buffers.
    pub parameter_bytes: Bytes,
    /// All that the backward pass has made.
    pub gradient_bytes: Bytes,
    pub optimizer_state_bytes: Bytes,
    /// All that forward passes have made. In training, most of it is saved for the backward pass.
    pub activation_bytes: Bytes,
    /// Such as batches, an optimizer's temporaries and cuBLAS's workspaces.
    pub other_bytes: Bytes,
}

/// Its name in the JSON report.
pub(super) fn name(purpose: Purpose) -> Option<&'static str> {
    match purpose {
        Purpose::Parameters => Some("parameters"),
        Purpose::Gradients => Some("gradients"),
        Purpose::OptimizerState => Some("optimizer state"),
        Purpose::Activations => Some("activations"),
        Purpose::Other => None,
    }
}

impl Composition {
    /// `None` where the stacks explain next to nothing.
    pub fn of(parts: ledger::Composition) -> Option<Self> {
        parts.is_telling().then(|| Self {
            parameter_bytes: parts[Purpose::Parameters],
            gradient_bytes: parts[Purpose::Gradients],
            optimizer_state_bytes: parts[Purpose::OptimizerState],
            activation_bytes: parts[Purpose::Activations],
            other_bytes: parts[Purpose::Other],
        })
    }

    fn training_state(&self) -> Bytes {
        self.gradient_bytes + self.optimizer_state_bytes
    }

    /// What to change, by the part that is the largest with the request. `wanted` is for `purpose`.
    pub(super) fn fix(&self, purpose: Purpose, wanted: Bytes) -> Option<&'static str> {
        let asked = |part| if purpose == part { wanted } else { Bytes::ZERO };
        // A gradient for a parameter is no larger than it. Any more grows with the batch.
        let gradients = self.gradient_bytes + asked(Purpose::Gradients);
        let of_parameters = gradients.min(self.parameter_bytes);
        let of_batch =
            self.activation_bytes + asked(Purpose::Activations) + (gradients - of_parameters);
        let choices = [
            (self.other_bytes + asked(Purpose::Other), None),
            (
                self.parameter_bytes + asked(Purpose::Parameters),
                Some(
                    "the parameters take the most: use a lower precision, or split the model over more GPUs",
                ),
            ),
            (
                of_parameters + self.optimizer_state_bytes + asked(Purpose::OptimizerState),
                Some(
                    "gradients and optimizer state take the most: shard them with FSDP or ZeRO, use an 8-bit optimizer, or train fewer parameters",
                ),
            ),
            (
                of_batch,
                Some(
                    "activations take the most: lower the batch size or the sequence length; to train, use activation checkpointing, and otherwise torch.no_grad()",
                ),
            ),
        ];
        choices.into_iter().max_by_key(|(bytes, _)| *bytes)?.1
    }
}

impl std::fmt::Display for Composition {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let is_training = self.training_state() != Bytes::ZERO;
        let parts = [
            (self.parameter_bytes, "parameters"),
            (self.gradient_bytes, "gradients"),
            (self.optimizer_state_bytes, "optimizer state"),
            (self.activation_bytes, if is_training { "saved activations" } else { "activations" }),
            (self.other_bytes, "other"),
        ];
        let parts = parts.iter().filter(|(bytes, _)| *bytes != Bytes::ZERO);
        let parts: Vec<_> = parts.map(|(bytes, part)| format!("{bytes} {part}")).collect();
        write!(out, "{}", parts.join(" + "))
    }
}
