//! A budget in a sentence: which way to move the setting, and to where.

use super::formula::{Model, Outcome};
use super::{Budget, Family, Fraction, Source};
use crate::units::Bytes;

/// `company` are the GPU's other engines, with the settings recommended for them.
pub(super) fn of(
    budget: &Budget,
    model: Model,
    engines: usize,
    company: &[(Family, f64)],
    keeps_own_margin: bool,
) -> String {
    let Budget { engine, option, .. } = budget;
    if model.figures.outcome == Outcome::Disturbed {
        return format!(
            "The engine aborted because memory was freed while it measured itself, so this run says nothing of {option}."
        );
    }
    let unloaded = budget.recommended_fraction.filter(|_| model.figures.saw_no_load).map(|best| {
        let (best, saw) = (Fraction(best), format!("gputrace saw {engine} under no real load"));
        match keeps_own_margin {
            true => format!("{saw}, so it recommends {best}, which keeps {engine}'s own margin."),
            false => format!(
                "{saw}, and {engine}'s own margin does not fit: try {best} with full batches."
            ),
        }
    });
    let untested = (!engine.is_tested()).then(|| {
        format!("{engine} has never run under gputrace: this advice comes from reading its source.")
    });
    let sentences = [Some(verdict(budget, model, engines, company)), unloaded, untested];
    sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn verdict(budget: &Budget, model: Model, engines: usize, company: &[(Family, f64)]) -> String {
    let Budget { option, current, weights_bytes, free_before_load_bytes, .. } = budget;
    let Some(best) = budget.recommended_fraction else {
        let what = match budget.needed_slack_bytes {
            _ if engines > 1 => format!("the {engines} engines do not fit together"),
            _ if model.figures.is_extensible() => {
                let kept = model.figures.profiled() + model.figures.own_margin();
                format!(
                    "{weights_bytes} of weights and the {kept} that it keeps free must fit in {free_before_load_bytes}"
                )
            }
            Bytes::ZERO => {
                format!("{weights_bytes} of weights must fit in {free_before_load_bytes}")
            }
            slack => format!(
                "{weights_bytes} of weights and {slack} of slack must fit in {free_before_load_bytes}"
            ),
        };
        let short = match budget.shortfall_bytes.unwrap_or_default() {
            Bytes::ZERO => "nothing is left for a KV cache".to_owned(),
            bytes => format!("the GPU is {bytes} short, before any KV cache"),
        };
        return format!("Here no setting works: {what}, and {short}.");
    };
    let (now, to) = (Fraction(current.fraction), Fraction(best));
    let now = match budget.fraction_source {
        Source::Refusal => format!("{now} or less"),
        Source::Default => format!("{now}, if it ran at its default,"),
        _ => now.to_string(),
    };
    let range = match (budget.min_fraction.map(Fraction), budget.max_fraction.map(Fraction)) {
        (Some(_), Some(highest)) if *weights_bytes == Bytes::ZERO => {
            format!("; {highest} is the highest that can work")
        }
        (Some(lowest), Some(highest)) if model.figures.saw_no_load => {
            format!("; it starts with any setting from {lowest} to {highest}")
        }
        (Some(lowest), Some(highest)) => format!("; {lowest} to {highest} works"),
        _ => String::new(),
    };
    let others = company.iter().map(|(family, at)| format!("{family} at {}", Fraction(*at)));
    let with = match others.collect::<Vec<_>>().join(" and ") {
        none if none.is_empty() => range.clone(),
        others => format!(", with {others} beside it"),
    };
    let trouble = match () {
        () if budget.fraction_source == Source::Recommended => {
            return format!("Set {option} to {to}{with}.");
        }
        () if current.fits && company.is_empty() => return format!("{option} {now} works{range}."),
        () if current.fits => return format!("{option} {now} works; or use {to}{with}."),
        () if budget.max_fraction.is_none() => {
            let trouble = "cannot work beside the engines before it, as they are set";
            return format!("{option} {now} {trouble}: use {to}{with}.");
        }
        () if model.request(current.fraction) > model.free => "asks for more than is free",
        () if !current.boots => "leaves no room for a KV cache",
        () => "leaves too little slack",
    };
    let way = match () {
        () if best > current.fraction => "raise it to",
        () if best < current.fraction => "lower it to",
        () => "keep it at",
    };
    format!("{option} {now} {trouble}: {way} {to}{with}.")
}
