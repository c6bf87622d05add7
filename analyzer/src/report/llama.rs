//! What llama.cpp's memory is for. One function of ggml allocates all of it, so only the names of
//! the callers can tell the parts apart.

use std::rc::Rc;

use super::{Builder, Frame};
use crate::ledger::StackRef;
use crate::rules::oom::{Diagnosis, Who};
use crate::units::Bytes;

const WEIGHTS: &str = "weights";
const KV_CACHE: &str = "KV cache";
const COMPUTE: &str = "compute buffers";

/// By the start of a function's name. The innermost frame that matches decides.
const PARTS: [(&str, &str); 8] = [
    ("llama_model::load_tensors", WEIGHTS),
    ("llama_model_load", WEIGHTS),
    ("llama_adapter_lora_init", WEIGHTS),
    ("llama_kv_cache", KV_CACHE),
    ("llama_memory_recurrent", KV_CACHE),
    ("llama_context::graph_reserve", COMPUTE),
    ("llama_context::graph_compute", COMPUTE),
    ("llama_context::process_ubatch", COMPUTE),
];

/// The advice leaves this share of the room to the parts that llama.cpp had yet to allocate.
const LATER_PARTS: f64 = 0.2;

/// The part that a stack allocates, and the frame that shows it.
pub(super) fn part_of(frames: &[Rc<Frame>]) -> Option<(&'static str, &Rc<Frame>)> {
    frames.iter().filter(|frame| frame.module.is_some()).find_map(|frame| {
        let (_, part) = PARTS.iter().find(|(start, _)| frame.function.starts_with(start))?;
        Some((*part, frame))
    })
}

/// An allocation that llama.cpp was refused.
pub(super) struct Shortage {
    part: &'static str,
    wanted: Bytes,
    free: Bytes,
    /// What the process held on the card: weights, KV cache and compute buffers.
    held: [(&'static str, Bytes); 3],
    /// The context size on its command line.
    context: Option<u64>,
}

impl Shortage {
    pub fn of(builder: &Builder, oom: &Diagnosis) -> Option<Self> {
        let purpose = |stack: StackRef| builder.origin(stack).purpose;
        let part = purpose(oom.call.stack)?;
        let held = [WEIGHTS, KV_CACHE, COMPUTE].map(|part| {
            let shares = oom.tally.shares.iter().filter(|share| {
                share.who == Who::Traced(oom.call.process)
                    && share.stack.and_then(purpose) == Some(part)
            });
            (part, shares.map(|share| share.bytes).sum())
        });
        let arguments = &builder.ledger.processes[oom.call.process].arguments;
        let given = arguments.windows(2).rfind(|pair| ["-c", "--ctx-size"].contains(&&*pair[0]));
        let context = given.and_then(|pair| pair[1].parse().ok());
        Some(Self { part, wanted: oom.wanted, free: oom.tally.free, held, context })
    }

    pub fn summary(&self) -> String {
        let held = self.held.iter().filter(|(_, bytes)| *bytes != Bytes::ZERO);
        let held: Vec<_> = held.map(|(part, bytes)| format!("{bytes} of {part}")).collect();
        let beside = if held.is_empty() {
            String::new()
        } else {
            format!(", beside {}", held.join(" and "))
        };
        format!("llama.cpp wanted {} for its {}{beside}.", self.wanted, self.part)
    }

    /// The share of `part` that would leave room for the rest, if it and the request shrank alike.
    fn fitting_share(&self, shrinks: impl Fn(&str) -> bool) -> f64 {
        let held: Bytes = self.held.iter().filter(|it| shrinks(it.0)).map(|it| it.1).sum();
        (held + self.free).0 as f64 * (1.0 - LATER_PARTS) / (held + self.wanted).0.max(1) as f64
    }

    pub fn fix(&self) -> String {
        let percent = |share: f64| (share * 100.0).floor();
        let layers = percent(self.fitting_share(|_| true));
        let layers =
            format!("offload about {layers}% as many layers to this GPU (-ngl, n_gpu_layers)");
        if self.part == WEIGHTS {
            return format!(
                "{layers}, or use a smaller quantization; keep the context size (-c, n_ctx) small too"
            );
        }
        // The compute buffers grow with the context too.
        let share = self.fitting_share(|part| part != WEIGHTS);
        let tokens = self.context.map(|tokens| (tokens as f64 * share) as u64 / 256 * 256);
        let context = match tokens.filter(|tokens| *tokens > 0) {
            Some(tokens) => format!("lower the context size to about {tokens} tokens (-c, n_ctx)"),
            None => format!("lower the context size to about {}% (-c, n_ctx)", percent(share)),
        };
        let other = match self.part {
            KV_CACHE => "quantize the cache (-ctk q8_0 -ctv q8_0)",
            _ => "lower the batch size (-ub, n_ubatch)",
        };
        format!("{context}, {other}, or {layers}")
    }
}
