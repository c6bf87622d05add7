//! A process in the JSON report.

use schemars::JsonSchema;
use serde::Serialize;

use super::Origin;
use crate::report::oom::Composition;
use crate::units::Bytes;

/// One traced program.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Process {
    /// Its place in `runs`.
    pub run: usize,
    pub pid: u32,
    /// At its birth.
    pub parent_pid: u32,
    /// Its latest, with secrets masked.
    pub name: String,
    pub host: String,
    /// The parent first.
    pub ancestors: Vec<Ancestor>,
    /// The test or fixture that was running at its birth.
    pub started_by: Option<String>,
    /// Whether it is known to have ended.
    pub ended: bool,
    /// At its last record.
    pub held_bytes: Bytes,
    /// The most that it held at once, on all GPUs together.
    pub peak_bytes: Bytes,
    /// No part of `held_bytes`.
    pub pinned_host_bytes: Bytes,
    /// Others' memory that it has open. No part of `held_bytes`.
    pub imported_bytes: Bytes,
    pub devices: Vec<ProcessDevice>,
    /// They sum to `held_bytes`. The largest is first.
    pub sites: Vec<Site>,
    /// They sum to `pinned_host_bytes`.
    pub pinned_host_sites: Vec<Site>,
    /// PyTorch's tensors, which lie within the `sites` that have `is_pytorch`.
    pub tensor_sites: Vec<Site>,
    /// The worst that were seen.
    pub fragments: Vec<Fragment>,
    /// What kept its memory at the latest search of its Python heap, the largest first.
    pub kept_by: Vec<crate::report::KeptBy>,
    /// Calls that cost memory of unknown size.
    pub overheads: Vec<Overhead>,
    /// Calls that were refused.
    pub failed_calls: Vec<FailedCall>,
    /// What `cuMemGetInfo` last told each site.
    pub memory_queries: Vec<MemoryQuery>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Ancestor {
    pub pid: u32,
    pub name: String,
}

/// One process on one GPU.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ProcessDevice {
    pub device: String,
    /// At its last record.
    pub held_bytes: Bytes,
    pub peak_bytes: Bytes,
    /// The part of `held_bytes` that is managed memory.
    pub managed_bytes: Bytes,
    /// Idle in the driver's pools. No part of `held_bytes`.
    pub cached_bytes: Bytes,
    /// How many it had at its last record.
    pub contexts: u64,
    /// The driver's own; null if the process was not sampled.
    pub overhead_bytes: Option<Bytes>,
    /// At its last record; null where no tensor was seen.
    pub pytorch: Option<TorchUse>,
    /// The most that was allocated, and the most that was reserved.
    pub pytorch_peak: Option<TorchUse>,
    /// What that most was for; null where the tensors' stacks explain under a tenth.
    pub pytorch_peak_composition: Option<Composition>,
}

/// The figures of PyTorch's caching allocator.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct TorchUse {
    pub allocated_bytes: Bytes,
    pub reserved_bytes: Bytes,
    /// Reserved and not allocated.
    pub free_in_cache_bytes: Bytes,
}

/// A large segment of PyTorch's cache, and the small tensors that pin it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Fragment {
    pub device: Option<String>,
    pub segment_bytes: Bytes,
    pub unused_bytes: Bytes,
    pub tensor_count: usize,
    /// The largest few.
    pub tensors: Vec<Tensor>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Tensor {
    pub bytes: Bytes,
    #[serde(flatten)]
    pub origin: Origin,
}

/// The allocations on one GPU whose stacks pass through the same lines of the user's code.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Site {
    /// Null for the host.
    pub device: Option<String>,
    /// At the process's last record.
    pub held_bytes: Bytes,
    /// At the process's peak.
    pub bytes_at_peak: Bytes,
    /// Never freed, but gone with their context.
    pub freed_with_context_bytes: Bytes,
    /// How many make up `held_bytes`.
    pub held_allocations: u64,
    /// How many it ever made.
    pub total_allocations: u64,
    /// Whether PyTorch's allocator made them.
    pub is_pytorch: bool,
    /// Of its largest allocation, as is its stack.
    pub thread: u32,
    /// Of its first allocation, since the run's first record.
    pub first_seconds: f64,
    #[serde(flatten)]
    pub origin: Origin,
}

/// Calls of one kind from one site.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Calls {
    pub device: Option<String>,
    /// The test that was running.
    pub test: Option<String>,
    pub count: u64,
    #[serde(flatten)]
    pub origin: Origin,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Overhead {
    /// `context`, `green-context`, `code`, `limit` or `graph`.
    pub cause: &'static str,
    #[serde(flatten)]
    pub calls: Calls,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct FailedCall {
    pub call: String,
    /// The driver's error code.
    pub result: i32,
    pub out_of_memory: bool,
    /// Its pool empties its cache and tries again, so it is no failure for good.
    pub retried: bool,
    /// The most that was asked for.
    pub bytes: Bytes,
    #[serde(flatten)]
    pub calls: Calls,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct MemoryQuery {
    pub free_bytes: Bytes,
    pub total_bytes: Bytes,
    #[serde(flatten)]
    pub calls: Calls,
}
