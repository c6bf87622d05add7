//! A finding as the page's script takes it.

use serde_json::{Value, json};

use super::stacks::Stacks;
use crate::report::Finding;

/// The style sheet's name for how serious it is.
pub fn tone(finding: &Finding) -> &'static str {
    match () {
        () if finding.fails => "bad",
        () if finding.urgent || finding.oom.is_some() => "warn",
        () => "",
    }
}

pub fn of<'a>(finding: &'a Finding, stacks: &mut Stacks<'a>) -> Value {
    let holders = finding.holders.iter().map(|holder| {
        json!({
            "pid": holder.pid,
            "name": holder.name,
            "test": holder.test,
            "fixture": holder.fixture,
            "bytes": holder.bytes,
            "pool": holder.pool,
            "is_culprit": holder.is_culprit,
            "site": holder.site.as_ref().map(|site| stacks.frame(site)),
        })
    });
    json!({
        "holders": holders.collect::<Vec<_>>(),
        "run": finding.run,
        "kind": finding.kind,
        "tone": tone(finding),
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
        "victims": finding.victims,
        "stack": stacks.stack(&finding.origin),
    })
}
