//! The one table that says which process is an engine, and what each of its stacks allocates.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::pattern::{Pattern, Rows};
use super::{Family, Part};
use crate::ledger::{StackRef, Stacks};

/// The first row that matches any frame decides, so a forward pass within a capture is a graph's.
const BUILT_IN: &[&str] = &[
    "vllm = VLLM::*",
    "vllm = EngineCore*",
    "vllm = */vllm/v1/worker/*",
    "vllm = */vllm/worker/*",
    "sglang = sglang::*",
    "sglang = */sglang/srt/model_executor/*",
    "sglang = */sglang/srt/managers/*",
    "tensorrt-llm = trtllm-*",
    "tensorrt-llm = */tensorrt_llm/_torch/pyexecutor/*",
    "communication = */libnccl*",
    "communication = */libnvshmem*",
    "communication = */deep_ep/*",
    "communication = */device_communicators/*:__init__",
    "communication = *:init_worker_distributed_environment",
    "communication = *:init_distributed_environment",
    "communication = *:initialize_model_parallel",
    "communication = *:init_torch_distributed",
    "graphs = *:capture_model",
    "graphs = *:profile_cudagraph_memory",
    "graphs = *:capture_decode_graph",
    "graphs = *:capture_prefill_graph",
    "graphs = *:init_device_graphs",
    "graphs = *:_run_cuda_graph_warmup",
    "graphs = *cuda_graph_runner.py:capture*",
    "kv = */vllm/utils/extensible_tensor.py",
    "kv = *:allocate_kv_cache*",
    "buffers = */vllm/v1/worker/gpu/model_runner.py:initialize_kv_cache",
    "buffers = *:_build_req_to_token_pool",
    "buffers = *:_build_token_to_kv_pool_allocator",
    "kv = *:initialize_kv_cache*",
    "kv = *:alloc_memory_pool",
    "kv = */model_runner*:init_memory_pool",
    "kv = *:compute_post_capture_kv_resize",
    "kv = *:_create_kv_cache_manager",
    "transients = *:profile_run",
    "transients = *:_dummy_run",
    "transients = *:compile_or_warm_up_model",
    "transients = *:execute_model",
    "transients = *:sample_tokens",
    "transients = *:run_batch",
    "transients = */sglang/*:event_loop_*",
    "transients = *:forward_batch_generation",
    "transients = */pyexecutor/model_engine.py:forward",
    "transients = */pyexecutor/py_executor.py:_executor_loop*",
    "weights = */model_loader/*:load_model",
    "buffers = */vllm/v1/worker/*:load_model",
    "weights = *:load_model",
    "weights = *:load_weights",
    "weights = */pyexecutor/model_loader.py:load",
    "buffers = */vllm/v1/worker/*",
    "buffers = */vllm/v1/executor/*:async_output_busy_loop",
    "buffers = */sglang/srt/model_executor/*",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Label {
    Engine(Family),
    Part(Part),
}

/// `LABEL = FILE` or `LABEL = FILE:FUNCTION`. An engine's FILE may also be a process's title.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rule {
    text: String,
    label: Label,
    pattern: Pattern,
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let halves = text.split_once('=').map(|(label, pattern)| (label.trim(), pattern.trim()));
        let Some((label, pattern)) = halves.filter(|(_, pattern)| !pattern.is_empty()) else {
            return Err(format!("{text:?} is not a rule such as \"weights = */loader.py:load\""));
        };
        let part = Part::NAMED.into_iter().find(|(_, name)| label.eq_ignore_ascii_case(name));
        let known = part.map(|(part, _)| Label::Part(part));
        let Some(label) = known.or(label.parse().ok().map(Label::Engine)) else {
            let labels = [&Part::NAMED.map(|(_, name)| name)[..], &Family::ALL.map(Family::key)];
            return Err(format!("{label:?} in {text:?} is none of {}", labels.concat().join(", ")));
        };
        Ok(Self { text: text.to_owned(), label, pattern: Pattern::new(pattern) })
    }
}

impl TryFrom<String> for Rule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> Self {
        rule.text
    }
}

/// The user's rows, and then ours.
pub(super) struct Table {
    pub engines: Rows<Family>,
    pub parts: Rows<Part>,
}

impl Table {
    pub fn new(users: &[Rule]) -> Self {
        let ours = BUILT_IN.iter().filter_map(|text| text.parse().ok());
        let (mut engines, mut parts) = (Vec::new(), Vec::new());
        for Rule { label, pattern, .. } in users.iter().cloned().chain(ours) {
            match label {
                Label::Engine(family) => engines.push((pattern, family)),
                Label::Part(part) => parts.push((pattern, part)),
            }
        }
        Self { engines: engines.into_iter().collect(), parts: parts.into_iter().collect() }
    }
}

/// What each stack allocates, for code outside this module.
pub struct PartTable(Rows<Part>);

impl PartTable {
    pub fn new(users: &[Rule]) -> Self {
        Self(Table::new(users).parts)
    }

    pub fn part_of(&mut self, stacks: &Stacks, stack: StackRef) -> Part {
        self.0.at(stacks, stack).unwrap_or(Part::Other)
    }
}

#[test]
fn every_built_in_row_is_a_rule() {
    assert_eq!(BUILT_IN.iter().find_map(|text| text.parse::<Rule>().err()), None);
}
