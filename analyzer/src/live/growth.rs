//! What is growing now, by the rule that the report uses.

use std::cmp::Reverse;

use super::view::GrowthRow;
use crate::ledger::ProcessId;
use crate::report::Builder;
use crate::rules::growth::{self, Doubt, Growth};

pub fn rows(builder: &Builder, is_here: impl Fn(ProcessId) -> bool) -> Vec<GrowthRow> {
    let living = builder.ledger.processes.living().filter(|(id, _)| is_here(*id));
    let all = living.flat_map(|(id, _)| growth::of_process(builder.analysis, id));
    let is_held = |it: &Growth| it.doubt != Some(Doubt::Released);
    let mut rows: Vec<_> = all.filter(is_held).map(|it| row(builder, it)).collect();
    rows.sort_by_key(|row| Reverse((row.fails, row.bytes)));
    rows
}

fn row(builder: &Builder, growth: Growth) -> GrowthRow {
    let finding = builder.finding(&growth::finding(growth.clone()));
    GrowthRow {
        pid: builder.ledger.processes[growth.process].start.key.pid,
        device: growth.device.map(|device| builder.uuid(device)),
        bytes: finding.bytes,
        bytes_per_second: growth.bytes_per_second,
        seconds_until_full: growth.until_full.map(|time| time.as_secs_f64()),
        fails: finding.fails,
        site: finding.origin.site,
        distinct_site: finding.origin.distinct_site,
        message: finding.message,
    }
}
