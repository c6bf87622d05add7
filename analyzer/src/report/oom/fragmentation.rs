//! Why PyTorch could not use its cache: the tensors that pin segments, and the pools that strand them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::settings::Settings;
use crate::report::wording::Words;
use crate::report::{Builder, Origin};
use crate::rules::oom::Cache;
use crate::units::{Bytes, count};
use crate::views::shortages::{self, EmptySegments};

/// The text names this many pins at most, each with a tenth of the unused memory or more.
const NAMED_PINS: usize = 3;

/// One process's cache on one card.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Fragmentation {
    pub reserved_bytes: Bytes,
    pub unused_bytes: Bytes,
    /// Whether most of it is in expandable segments.
    pub is_expandable: bool,
    /// The allocator's variables that were set when the process first used the driver.
    pub settings: BTreeMap<String, String>,
    /// Those that pin the most come first.
    pub pins: Vec<Pin>,
    pub stranded: Option<Stranded>,
}

/// One site's tensors, which keep segments from going back to the card.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Pin {
    pub bytes: Bytes,
    pub tensor_count: u64,
    /// The gaps that have one of these tensors as their smaller neighbour.
    pub unused_bytes: Bytes,
    pub segment_count: u64,
    pub segment_bytes: Bytes,
    /// The request that made the worst of those segments.
    pub segment: Origin,
    #[serde(flatten)]
    pub origin: Origin,
}

/// Segments with no tensor in them, which PyTorch kept although it had run out of memory.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Stranded {
    pub bytes: Bytes,
    pub segment_count: u64,
    /// Where their `MemPool` was made or their graph was captured; null if that is not known.
    pub pool: Option<Origin>,
    /// The request that made the largest.
    #[serde(flatten)]
    pub origin: Origin,
}

impl Builder<'_> {
    pub(in crate::report) fn fragmentation(&self, cache: &Cache) -> Fragmentation {
        let Cache { process, layout, pool } = cache;
        let pins = layout.pins.iter().map(|pin| Pin {
            bytes: pin.bytes,
            tensor_count: pin.count,
            unused_bytes: pin.unused,
            segment_count: pin.segments,
            segment_bytes: pin.segment_bytes,
            segment: self.origin(pin.segment_stack),
            origin: self.origin(pin.stack),
        });
        Fragmentation {
            reserved_bytes: layout.reserved,
            unused_bytes: layout.unused,
            is_expandable: layout.is_expandable,
            settings: Settings::of(&self.ledger.processes[*process]).0,
            pins: pins.collect(),
            stranded: layout.empty.map(|empty| Stranded {
                bytes: empty.bytes,
                segment_count: empty.count,
                pool: pool.map(|pool| self.origin(pool.stack)),
                origin: self.origin(empty.stack),
            }),
        }
    }
}

/// The empty segments, if they are most of what is unused.
pub(in crate::report) fn stranded(cache: &Cache) -> Option<EmptySegments> {
    cache.layout.empty.filter(|empty| empty.bytes.0 >= cache.layout.unused.0 / 2)
}

pub(super) fn details(builder: &Builder, cache: &Cache) -> Vec<String> {
    let layout = &cache.layout;
    let is_worth_naming = |bytes: Bytes| bytes.0 >= layout.unused.0 / 10;
    let empty = layout.empty.filter(|empty| is_worth_naming(empty.bytes)).map(|empty| {
        let pool = match cache.pool {
            Some(pool) if pool.is_graphs() => {
                format!("the pool of the CUDA graph captured at {}", builder.line(pool.stack))
            }
            Some(pool) => format!("the MemPool made at {}", builder.line(pool.stack)),
            None => "a private pool, such as a MemPool or a CUDA graph's".to_owned(),
        };
        let (segments, made) =
            (count(empty.count, "wholly free segment"), builder.line_and_caller(empty.stack));
        format!("{} in {segments} from {made} is stranded in {pool}", empty.bytes)
    });
    let pins = layout.pins.iter().filter(|pin| is_worth_naming(pin.unused)).take(NAMED_PINS);
    let pins = pins.map(|pin| pin_line(builder, pin, layout.is_expandable));
    let settings =
        Settings::of(&builder.ledger.processes[cache.process]).line(layout.is_expandable);
    empty.into_iter().chain(pins).chain([settings]).collect()
}

fn pin_line(builder: &Builder, pin: &shortages::Pin, is_expandable: bool) -> String {
    let tensors = format!(
        "{} in {} from {}",
        pin.bytes,
        count(pin.count, "tensor"),
        builder.line_and_caller(pin.stack)
    );
    let (size, made, unused) = (pin.segment_bytes, builder.line(pin.segment_stack), pin.unused);
    match pin.segments {
        _ if is_expandable => {
            format!("{tensors} splits {unused} of unused memory into small pieces")
        }
        1 => {
            format!("{tensors} pins the {size} segment made at {made}, and leaves {unused} unused")
        }
        several => format!(
            "{tensors} pins {several} segments of {size} in all, such as one made at {made}, and leaves {unused} unused"
        ),
    }
}

pub(super) fn fix(builder: &Builder, cache: &Cache) -> String {
    let layout = &cache.layout;
    if stranded(cache).is_some() {
        return match cache.pool {
            Some(pool) if pool.is_graphs() => {
                "delete the graphs that are no longer needed, or let them share one pool: torch.cuda.graph(g, pool=...)"
            }
            _ => {
                "a private pool gives nothing back while it lives: make the temporary tensors outside it, and only the final ones inside"
            }
        }
        .to_owned();
    }
    let pin = layout.pins.first().filter(|pin| pin.bytes < pin.unused);
    let order =
        pin.map(|_| "allocate the small, long-lived tensors before the large ones".to_owned());
    let change =
        Settings::of(&builder.ledger.processes[cache.process]).change(layout.is_expandable);
    match (change, order) {
        (Some(change), Some(order)) => format!("{change}; or {order}"),
        (Some(only), None) | (None, Some(only)) => only,
        (None, None) => {
            "keep the sizes of tensors the same from step to step, or use fewer streams".to_owned()
        }
    }
}

/// For a cache that has made nothing fail yet.
pub(in crate::report) fn words(builder: &Builder, cache: &Cache, device: &str) -> Words {
    let (process, layout) = (&builder.ledger.processes[cache.process], &cache.layout);
    let (reserved, used) = (layout.reserved, layout.reserved - layout.unused);
    let message = format!(
        "PyTorch's cache in {process} is fragmented: it had reserved {reserved} on {device} for {used} in use."
    );
    Words::new(message, details(builder, cache), Some(fix(builder, cache)))
}
