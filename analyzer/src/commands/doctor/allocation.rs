//! The proof: a traced child allocates, and its report must say so.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::card;
use super::check::Check;
use super::children::Children;
use super::probe::{FREED, KEPT, Probe, Refusal};
use crate::commands::report_of;
use crate::report::Kind;

const FIX: &str = "try again with LD_PRELOAD unset, without a low `ulimit -f` or `-v`, and with \
    GPUTRACE_DIR on a local disk. If it still fails, the fault is gputrace's: report this output";

pub fn check(children: &Children, library: &Path) -> Check {
    let found = match children.probe::<Option<Refusal>>(Probe::Allocate, Some(library)) {
        Ok(Some(refusal)) => return card::refused("allocation", &refusal),
        Ok(None) => find(&children.run_directory()),
        Err(cause) => Err(cause.context("a traced program failed")),
    };
    match found {
        Ok(message) => Check::new("allocation", message),
        Err(cause) => Check::new("allocation", format!("{cause:#}")).problem(FIX),
    }
}

fn find(directory: &Path) -> Result<String> {
    let unseen = "a traced program allocated, and the trace does not show it";
    let report = report_of(directory, None).ok().context(unseen)?;
    if let Some(gap) = report.findings.iter().find(|finding| finding.kind == Kind::Blind) {
        anyhow::bail!("the trace is incomplete: {}", gap.message);
    }
    let process = report.processes.iter().find(|it| !it.sites.is_empty()).context(unseen)?;
    let (peak, held) = (process.peak_bytes, process.held_bytes);
    ensure!(
        (peak, held) == (FREED, KEPT),
        "a program freed {FREED} and then kept {KEPT}; its trace has a peak of {peak}, and {held} held"
    );
    let site = process.sites.iter().find(|site| site.held_bytes == KEPT).context(unseen)?;
    ensure!(site.origin.stack.len() > 1, "the allocation was traced without its stack");
    let card = site.device.as_ref().map_or("the GPU".into(), |uuid| report.label(uuid));
    Ok(format!("{KEPT} allocated on {card} and found in the trace, with its stack"))
}
