//! The one table that says which process is an engine, and what each of its stacks allocates.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::Family;
use crate::ledger::{RawFrame, StackRef, Stacks};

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
    "graphs = *:init_cuda_graphs",
    "graphs = *:init_device_graphs",
    "graphs = *:_run_cuda_graph_warmup",
    "graphs = *cuda_graph_runner.py:capture*",
    "kv = *:initialize_kv_cache*",
    "kv = *:allocate_kv_cache*",
    "kv = *:extend_kv_cache",
    "kv = *:alloc_memory_pool",
    "kv = */model_runner*:init_memory_pool",
    "kv = *:compute_post_capture_kv_resize",
    "kv = *:_create_kv_cache_manager",
    "transients = *:profile_run",
    "transients = *:_dummy_run",
    "transients = *:execute_model",
    "transients = *:sample_tokens",
    "transients = *:run_batch",
    "transients = *:forward_batch_generation",
    "transients = */pyexecutor/model_engine.py:forward",
    "transients = */pyexecutor/py_executor.py:_executor_loop*",
    "weights = *:load_model",
    "weights = *:load_weights",
    "weights = */pyexecutor/model_loader.py:load",
];

/// What an engine's memory is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Weights,
    Kv,
    Graphs,
    Communication,
    Transients,
    Other,
}

impl Part {
    pub const NAMED: [(Self, &str); 6] = [
        (Self::Weights, "weights"),
        (Self::Kv, "kv"),
        (Self::Graphs, "graphs"),
        (Self::Communication, "communication"),
        (Self::Transients, "transients"),
        (Self::Other, "other"),
    ];
}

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
    file: WildMatch,
    function: Option<WildMatch>,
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
        // Titles have two colons in a row.
        let (file, function) = match pattern.rsplit_once(':') {
            Some((file, function)) if !file.ends_with(':') => (file, Some(function)),
            _ => (pattern, None),
        };
        let (file, function) = (WildMatch::new(file), function.map(WildMatch::new));
        Ok(Self { text: text.to_owned(), label, file, function })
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

impl Rule {
    /// FILE is the whole path, or any tail of it that starts at a folder or at the file's name.
    fn matches(&self, stacks: &Stacks, frame: &RawFrame) -> bool {
        let (path, function) = match frame {
            RawFrame::Python { file, function, .. } => (&**file, &**function),
            RawFrame::Native { module, .. } => (stacks.modules[*module].path.as_str(), ""),
            _ => return false,
        };
        let mut tails = path.match_indices('/').map(|(at, _)| &path[at + 1..]);
        self.function.as_ref().is_none_or(|wanted| wanted.matches(function))
            && (self.file.matches(path) || tails.any(|tail| self.file.matches(tail)))
    }
}

/// The user's rows, and then ours.
pub(super) struct Table(Vec<Rule>);

impl Table {
    pub fn new(users: &[Rule]) -> Self {
        let ours = BUILT_IN.iter().filter_map(|text| text.parse().ok());
        Self(users.iter().cloned().chain(ours).collect())
    }

    fn engine(&self, matches: impl Fn(&Rule) -> bool) -> Option<Family> {
        self.0.iter().find_map(|rule| match rule.label {
            Label::Engine(family) if matches(rule) => Some(family),
            _ => None,
        })
    }

    pub fn engine_titled(&self, title: &str) -> Option<Family> {
        self.engine(|rule| rule.function.is_none() && rule.file.matches(title))
    }

    pub fn engine_at(&self, stacks: &Stacks, stack: StackRef) -> Option<Family> {
        let frames = &stacks.all[stack].frames;
        self.engine(|rule| frames.iter().any(|frame| rule.matches(stacks, frame)))
    }

    pub fn part_at(&self, stacks: &Stacks, stack: StackRef) -> Part {
        let frames = &stacks.all[stack].frames;
        let matches = |rule: &Rule| frames.iter().any(|frame| rule.matches(stacks, frame));
        let part = self.0.iter().find_map(|rule| match rule.label {
            Label::Part(part) if matches(rule) => Some(part),
            _ => None,
        });
        part.unwrap_or(Part::Other)
    }
}

#[test]
fn every_built_in_row_is_a_rule() {
    assert_eq!(Table::new(&[]).0.len(), BUILT_IN.len());
}
