//! A finding as the page's script takes it.

use serde_json::{Value, json};

use super::stacks::Stacks;
use crate::report::{Finding, place};
use crate::units::Bytes;

/// The style sheet's name for how serious it is.
fn tone(finding: &Finding) -> &'static str {
    match () {
        () if finding.fails => "bad",
        () if finding.urgent || finding.oom.is_some() => "warn",
        () => "",
    }
}

/// Whether it is a failure because something else held the memory, and not through its own doing.
fn is_victim(finding: &Finding) -> bool {
    const OWN: [&str; 4] = ["growth", "garbage", "traceback", "fragmentation"];
    finding.oom.as_ref().is_some_and(|oom| oom.culprit_bytes != Bytes::ZERO)
        && !OWN.contains(&finding.reason)
}

pub fn of<'a>(finding: &'a Finding, stacks: &mut Stacks<'a>) -> Value {
    let holders = finding.holders_by_line().into_iter().map(|holder| {
        let site = holder.forward_site.as_ref().or(holder.distinct_site.as_ref());
        let caller = holder.caller.as_ref().filter(|_| site == holder.site.as_ref());
        json!({
            "pid": holder.pid,
            "name": holder.name,
            "test": holder.test,
            "fixture": holder.fixture,
            "bytes": holder.bytes,
            "pool": holder.pool,
            "purpose": holder.purpose,
            "is_culprit": holder.is_culprit,
            "lines": site.into_iter().chain(caller).map(place).collect::<Vec<_>>(),
        })
    });
    json!({
        "holders": holders.collect::<Vec<_>>(),
        "run": finding.run,
        "kind": finding.kind,
        "reason": finding.reason,
        "tone": tone(finding),
        "is_victim": is_victim(finding),
        "fails": finding.fails,
        "message": finding.message,
        "details": finding.details,
        "fix": finding.fix,
        "bytes": finding.bytes,
        "device": finding.device,
        "pid": finding.pid,
        "test": finding.test,
        "attempt": finding.attempt,
        "fixture": finding.fixture,
        "full_pool": finding.full_pool,
        "oom": finding.oom,
        "growth": finding.growth.as_ref().map(|growth| json!({
            "steps": growth.steps,
            "bytes_per_step": growth.bytes_per_step,
            "bytes_per_second": growth.bytes_per_second,
            "curve": growth.curve,
        })),
        "victims": finding.victims,
        "stack": stacks.stack(&finding.origin),
    })
}
