//! A process as the page's script takes it.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::stacks::Stacks;
use crate::report::timeline::Lifetime;
use crate::report::{Calls, Process, Site};
use crate::units::Bytes;

/// Of the sites that no flame graph counts, and of the calls that left no block.
const LISTED: usize = 20;

pub fn of<'a>(process: &'a Process, lifetime: &Lifetime, stacks: &mut Stacks<'a>) -> Value {
    let (sites, calls) = (sites(process), calls(process));
    let fragments = process.fragments.iter().filter_map(|fragment| {
        Some(json!({
            "device": fragment.device,
            "segment_bytes": fragment.segment_bytes,
            "unused_bytes": fragment.unused_bytes,
            "stack": stacks.stack(&fragment.tensors.first()?.origin),
        }))
    });
    let fragments: Vec<_> = fragments.collect();
    let kept = sites.iter().enumerate().filter(|(rank, (site, _))| {
        *rank < LISTED || site.held_bytes + site.bytes_at_peak > Bytes::ZERO
    });
    let kept = kept.map(|(_, (site, layer))| {
        json!({
            "layer": layer,
            "device": site.device,
            "held_bytes": site.held_bytes,
            "bytes_at_peak": site.bytes_at_peak,
            "held_allocations": site.held_allocations,
            "total_allocations": site.total_allocations,
            "stack": stacks.stack(&site.origin),
        })
    });
    let kept: Vec<_> = kept.collect();
    let first_calls = calls.iter().take(LISTED).map(|(what, calls)| {
        let stack = stacks.stack(&calls.origin);
        json!({ "what": what, "test": calls.test, "count": calls.count, "stack": stack })
    });
    json!({
        "pid": process.pid,
        "name": process.name,
        "host": process.host,
        "ancestors": process.ancestors,
        "parent": lifetime.parent,
        "started_by": lifetime.started_by,
        "from": lifetime.from,
        "to": lifetime.to,
        "has_lasted": lifetime.has_lasted,
        "final_bytes": lifetime.final_bytes,
        "final_seconds": lifetime.final_seconds,
        "held_bytes": process.held_bytes,
        "peak_bytes": process.peak_bytes,
        "pinned_host_bytes": process.pinned_host_bytes,
        "imported_bytes": process.imported_bytes,
        "devices": process.devices,
        "sites": kept,
        "site_count": sites.len(),
        "fragments": fragments,
        "calls": first_calls.collect::<Vec<_>>(),
        "call_count": calls.len(),
    })
}

/// Each with its layer, the largest first.
fn sites(process: &Process) -> Vec<(&Site, &'static str)> {
    let has_tensors = !process.tensor_sites.is_empty();
    let layer = |site: &Site| if has_tensors && site.is_pytorch { "segment" } else { "allocation" };
    let mut sites: Vec<_> = process.sites.iter().map(|site| (site, layer(site))).collect();
    sites.extend(process.tensor_sites.iter().map(|site| (site, "tensor")));
    sites.extend(process.pinned_host_sites.iter().map(|site| (site, "pinned")));
    sites.sort_by_key(|(site, _)| Reverse((site.held_bytes, site.bytes_at_peak)));
    sites
}

fn calls(process: &Process) -> Vec<(String, &Calls)> {
    let failed = process.failed_calls.iter().map(|call| {
        let how = match (call.out_of_memory, call.retried) {
            (true, true) => "ran out of memory and was tried again".to_owned(),
            (true, false) => "ran out of memory".to_owned(),
            _ => format!("returned {}", call.result),
        };
        (format!("{} for {} {how}", call.call, call.bytes), &call.calls)
    });
    let overheads = process.overheads.iter();
    let overheads = overheads.map(|made| (format!("driver overhead: {}", made.cause), &made.calls));
    let queries = process.memory_queries.iter();
    let queries = queries.map(|query| (format!("read {} free", query.free_bytes), &query.calls));
    failed.chain(overheads).chain(queries).collect()
}
