//! The steps of an engine's start that show how it sizes its KV pool, known by their stacks.

use super::pattern::{Pattern, Rows};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// vLLM sets up a worker. A process that does so twice has run two engines.
    Start,
    /// Only a vLLM with the extensible KV cache reads the free memory here as it starts.
    ExtensibleStart,
    /// The engine reads the free memory in order to size its pool, and may then refuse to start.
    Sizing,
    /// vLLM runs trial batches, and will keep free what PyTorch reserved for the largest.
    Trial,
    /// After its warm-up, vLLM reads the free memory again to size the extensible cache.
    FinalSizing,
    /// vLLM maps the first block of each layer. The extensible cache grows in steps of this size.
    FirstCommit,
    /// vLLM maps the extensible cache at its final size.
    FinalCommit,
    /// The engine sleeps, wakes or stops, which says nothing of what it needs.
    Aside,
}

/// The first row that matches any frame decides.
const STAGES: &[(&str, Option<Stage>)] = &[
    ("*/vllm/*:shutdown", Some(Stage::Aside)),
    ("*/vllm/*:sleep", Some(Stage::Aside)),
    ("*/vllm/*:wake_up", Some(Stage::Aside)),
    ("*/sglang/*:resume_memory_occupation", Some(Stage::Aside)),
    ("*/vllm/*:profile_run", None),
    ("*/vllm/*:profile_cudagraph_memory", None),
    ("*/vllm/*:extend_kv_cache", Some(Stage::FinalCommit)),
    ("*/vllm/*/extensible_kv_cache.py:allocate", Some(Stage::FirstCommit)),
    ("*/vllm/*:measure_kv_cache_blocks", Some(Stage::FinalSizing)),
    ("*/vllm/*:run_kv_cache_sizing_warmup", Some(Stage::Trial)),
    ("*/vllm/*:determine_available_memory", Some(Stage::Sizing)),
    ("*/sglang/*:_profile_available_bytes", Some(Stage::Sizing)),
    ("*/vllm/*:_init_workspace_and_model_runner", None),
    ("*/vllm/platforms/*:free_device_memory", Some(Stage::ExtensibleStart)),
    ("*/vllm/*worker.py:init_device", Some(Stage::Start)),
];

pub(super) fn rows() -> Rows<Option<Stage>> {
    STAGES.iter().map(|(text, stage)| (Pattern::new(text), *stage)).collect()
}
