use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{Runs, TextOrJson, emit, tell};
use crate::pack::Source;
use crate::render;
use crate::run::Nodes;
use crate::schedule::{Outlook, Plan};
use crate::simulate::Cards;
use crate::text::plain;
use crate::units::{Bytes, count};
use crate::views::Extra;

/// Write what each test needs, so that `pytest -n N --gputrace-schedule FILE` can share the GPUs
#[derive(clap::Args)]
pub struct Arguments {
    /// Runs' folders or packed files, or an earlier plan (*.json) for the tests that they lack
    /// [default: GPUTRACE_DIR, or the latest under gputrace-runs/]
    #[arg(value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// Write the plan to FILE; `-` prints it in the place of the figures
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Give the expected time on these GPUs, such as 2x24GiB [default: the first run's]
    #[arg(long, value_name = "CARDS")]
    cards: Option<Cards>,
    /// Give the expected time for N workers [default: the number beyond which more gain little]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    workers: Option<u16>,
    #[arg(long, value_enum, default_value_t)]
    format: TextOrJson,
}

#[derive(Default)]
struct Gathered {
    plan: Plan,
    left_out: BTreeSet<String>,
    cards: Vec<Bytes>,
    is_simulated: bool,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let Arguments { runs, output, cards, workers, format } = arguments;
    let is_plan = |path: &PathBuf| {
        !path.is_dir() && path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"))
    };
    let (plans, runs): (Vec<_>, Vec<_>) = runs.into_iter().partition(is_plan);
    let mut earlier = Plan::default();
    for path in &plans {
        earlier.merge(Plan::read(path)?);
    }
    let measured =
        if runs.is_empty() && !plans.is_empty() { Gathered::default() } else { gather(runs)? };
    let Gathered { mut plan, mut left_out, cards: measured_on, is_simulated } = measured;
    let existing = output.as_deref().filter(|path| path.is_file());
    plan.steady_times(existing.and_then(|path| Plan::read(path).ok()).as_ref().unwrap_or(&earlier));
    plan.fill_from(earlier);
    left_out.retain(|test| !plan.tests.contains_key(test));
    ensure!(
        !(plan.tests.is_empty() && plans.is_empty()),
        "no pytest test passed in the run, so there is nothing to plan; trace the suite with `pytest --gputrace`"
    );
    if let Some(first) = left_out.first() {
        tell(&format!(
            "gputrace: left out {} that failed or that the trace did not see whole, such as {}; a schedule runs those alone\n",
            count(left_out.len(), "test"),
            plain(first)
        ));
    }
    if is_simulated {
        tell("gputrace: the figures are from a simulated GPU, where kernels take no time\n");
    }
    if let Some(path) = &output {
        emit(plan.to_text()?, Some(path))?;
        if path == Path::new("-") {
            return Ok(0);
        }
    }
    let cards = cards.map_or(measured_on, Cards::into_sizes);
    ensure!(
        workers.is_none() || !cards.is_empty(),
        "--workers needs --cards, such as --cards 2x24GiB"
    );
    let outlook = Outlook::of(&plan, &cards, workers.map(usize::from));
    let file = output.as_ref().or(plans.first());
    format.print(&outlook, |outlook| render::plan::outlook(outlook, file.map(PathBuf::as_path)))?;
    Ok(0)
}

fn gather(runs: Vec<PathBuf>) -> Result<Gathered> {
    let mut all = Gathered::default();
    for run in Nodes::of(&Runs::of(runs).paths()?)?.present {
        for machine in Source::open(&run)?.read(Extra::Needs)? {
            machine.build(|builder| {
                let (plan, left_out) = builder.plan();
                all.plan.merge(plan);
                all.left_out.extend(left_out);
                all.is_simulated |= builder.ledger.simulated;
                if all.cards.is_empty() {
                    all.cards = builder.runners_cards();
                }
            });
        }
    }
    Ok(all)
}
