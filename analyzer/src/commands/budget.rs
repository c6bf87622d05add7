use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::{Runs, TextOrJson, emit};
use crate::engines::{self, Budget, CONTEXT, Cache, Family, Figures, Fraction, Outcome, Source};
use crate::render;
use crate::report::engines::{Breakdown, Engine};
use crate::units::{Bytes, count};

const EXAMPLES: &str = "\
Examples:
  gputrace budget                    # the engines of the latest run
  gputrace budget --fraction 0.87    # the same, had this been the setting
  gputrace budget --engine sglang --free-before-load 20.7GiB --weights 17.1GiB --fraction 0.87
  gputrace budget --total 80GiB --engine vllm --weights 15GiB --engine sglang --weights 28GiB

For engines that share a GPU, repeat a flag once for each, in the order of their starts.";

/// Say which memory settings work for vLLM, SGLang or TensorRT-LLM
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    runs: Runs,
    #[command(flatten)]
    flags: Flags,
    #[arg(long, value_enum, default_value_t)]
    format: TextOrJson,
}

#[derive(clap::Args)]
struct Flags {
    /// vllm, sglang or tensorrt-llm; with a run, only those engines
    #[arg(long, value_name = "NAME")]
    engine: Vec<Family>,
    /// What is free on the GPU before the first engine loads [default: the total]
    #[arg(long, value_name = "SIZE", conflicts_with = "runs")]
    free_before_load: Option<Bytes>,
    /// The GPU's size, of which vLLM's setting is a share [default: what is free]
    #[arg(long, value_name = "SIZE", conflicts_with = "runs")]
    total: Option<Bytes>,
    /// The memory that the engine loads on this GPU before it sizes its KV cache
    #[arg(long, value_name = "SIZE")]
    weights: Vec<Bytes>,
    /// The setting to try, such as 0.87 or 87% [default: the run's, or the recommended one]
    #[arg(long, allow_hyphen_values = true)]
    fraction: Vec<Fraction>,
    /// The memory that the engine's CUDA graphs take
    #[arg(long, value_name = "SIZE")]
    graphs: Vec<Bytes>,
    /// The memory that the engine's largest batch takes while it runs
    #[arg(long, value_name = "SIZE")]
    transients: Vec<Bytes>,
    /// The smallest KV cache that the engine accepts: for vLLM, what one request of max_model_len takes
    #[arg(long, value_name = "SIZE")]
    min_kv: Vec<Bytes>,
    /// vLLM uses its extensible KV cache, as 0.35 does by default; a run shows that by itself
    #[arg(long, conflicts_with = "runs")]
    extensible_kv_cache: bool,
}

/// At the top is the first engine whose setting does not work, or else the first.
#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    first: &'a Budget,
    engines: &'a [Entry],
}

#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    budget: Budget,
    pid: Option<u32>,
    device: Option<String>,
    breakdown: Option<Breakdown>,
    #[serde(skip)]
    heading: Vec<String>,
}

pub fn main(Arguments { runs, flags, format }: Arguments) -> Result<u8> {
    let sizes =
        flags.weights.iter().chain(&flags.graphs).chain(&flags.transients).chain(&flags.min_kv);
    sizes.copied().try_for_each(Bytes::ensure_meant)?;
    let entries = match flags.free_before_load.or(flags.total) {
        Some(free) => flags.of_figures(free)?,
        None => flags.of_run(runs)?,
    };
    let first = entries.iter().min_by_key(|entry| entry.budget.current.fits);
    let Some(first) = first.map(|entry| &entry.budget) else {
        bail!(
            "no known engine read the free memory in this run; give the figures (see --help), \
             or name the engine in the setting engine-rules"
        );
    };
    let text = match format {
        TextOrJson::Json => serde_json::to_string_pretty(&Answer { first, engines: &entries })?,
        TextOrJson::Text => {
            let block = |entry: &Entry| {
                [entry.heading.clone(), render::engines::budget(&entry.budget)].concat().join("\n")
            };
            entries.iter().map(block).collect::<Vec<_>>().join("\n\n")
        }
    };
    emit(&(text + "\n"), None).map(|()| 0)
}

impl Flags {
    fn of_figures(&self, free: Bytes) -> Result<Vec<Entry>> {
        let known = Family::ALL.map(Family::key).join(", ");
        ensure!(!self.engine.is_empty(), "--engine is missing; the known engines are {known}");
        ensure!(!self.weights.is_empty(), "--weights is missing, such as --weights 17.1GiB");
        let total = self.total.unwrap_or(free);
        ensure!(free <= total, "--free-before-load {free} is more than --total {total}");
        free.ensure_meant()?;
        let blank = |(index, &family): (usize, &Family)| {
            let lacks_total = family == Family::Vllm && self.total.is_none();
            let doubts = [
                (lacks_total, format!("The GPU is taken to be {total}; --total gives its size.")),
                (index > 0, format!("{CONTEXT} is allowed for its context.")),
            ];
            let doubts = doubts.into_iter().filter_map(|(applies, text)| applies.then_some(text));
            let gap = if index > 0 { CONTEXT } else { Bytes::ZERO };
            let cache = match family == Family::Vllm && self.extensible_kv_cache {
                true => Cache::Extensible {
                    step: Bytes::ZERO,
                    activations: None,
                    trial_pool: Bytes::ZERO,
                },
                false => Cache::Fixed,
            };
            Figures {
                gap,
                cache,
                assumptions: doubts.collect(),
                ..Figures::new(family, total, free)
            }
        };
        let mut figures: Vec<_> = self.engine.iter().enumerate().map(blank).collect();
        self.amend(figures.iter_mut().collect())?;
        let entry = |budget| Entry {
            budget,
            pid: None,
            device: None,
            breakdown: None,
            heading: Vec::new(),
        };
        Ok(engines::budgets(&figures).into_iter().map(entry).collect())
    }

    fn of_run(&self, runs: Runs) -> Result<Vec<Entry>> {
        ensure!(
            self.weights.is_empty(),
            "with --weights, give --free-before-load or --total too, and no run"
        );
        let mut report = runs.report()?;
        let mut all = std::mem::take(&mut report.engines);
        let is_wanted = |one: &Engine| self.engine.is_empty() || self.engine.contains(&one.engine);
        if let Some(other) = all.first().filter(|_| !all.iter().any(is_wanted)) {
            bail!("this run has no {}; it has {}", self.engine[0], other.engine);
        }
        self.amend(
            all.iter_mut().filter(|one| is_wanted(one)).map(|one| &mut one.figures).collect(),
        )?;
        let mut entries = Vec::new();
        for group in all.chunk_by(|_, next| next.follows_another) {
            let figures: Vec<_> = group.iter().map(|one| one.figures.clone()).collect();
            let pairs = group.iter().zip(engines::budgets(&figures));
            entries.extend(pairs.filter(|(one, _)| is_wanted(one)).map(|(one, budget)| Entry {
                budget,
                pid: Some(one.pid),
                device: Some(one.device.clone()),
                breakdown: Some(one.breakdown.clone()),
                heading: [render::engines::breakdown(&report, one), vec![String::new()]].concat(),
            }));
        }
        Ok(entries)
    }

    /// A flag that is given once holds for every engine.
    fn amend(&self, engines: Vec<&mut Figures>) -> Result<()> {
        let lengths = [
            ("weights", self.weights.len()),
            ("fraction", self.fraction.len()),
            ("graphs", self.graphs.len()),
            ("transients", self.transients.len()),
            ("min-kv", self.min_kv.len()),
        ];
        for (flag, times) in lengths.into_iter().filter(|(_, times)| *times > 1) {
            ensure!(
                times == engines.len(),
                "--{flag} is given {times} times for {}; give it once, or once for each",
                count(engines.len(), "engine")
            );
        }
        for (index, figures) in engines.into_iter().enumerate() {
            let own = |sizes: &[Bytes]| sizes.get(index).or(sizes.first()).copied();
            figures.weights = own(&self.weights).unwrap_or(figures.weights);
            figures.graphs = own(&self.graphs).or(figures.graphs);
            figures.transients = own(&self.transients).or(figures.transients);
            figures.least_kv = own(&self.min_kv).or(figures.least_kv);
            figures.saw_no_load &= self.transients.is_empty();
            // The run proved its setting only for the batches that it saw.
            if !(self.graphs.is_empty() && self.transients.is_empty()) {
                figures.outcome = Outcome::Unknown;
            }
            if let Some(Fraction(given)) = self.fraction.get(index).or(self.fraction.first()) {
                (figures.fraction, figures.pool) = (Some((*given, Source::Given)), None);
            }
        }
        Ok(())
    }
}
