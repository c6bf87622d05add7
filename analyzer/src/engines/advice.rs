//! A budget in a sentence: which way to move the setting, and to where.

use super::formula::Model;
use super::{Budget, Family, Fraction, Source};
use crate::units::Bytes;

/// `company` are the card's other engines, with the settings recommended for them.
pub(super) fn of(
    budget: &Budget,
    model: Model,
    engines: usize,
    company: &[(Family, f64)],
) -> String {
    let Budget { option, current, weights_bytes, free_before_load_bytes, .. } = budget;
    let Some(best) = budget.recommended_fraction else {
        let what = match budget.needed_slack_bytes {
            _ if engines > 1 => format!("the {engines} engines do not fit together"),
            Bytes::ZERO => {
                format!("{weights_bytes} of weights must fit in {free_before_load_bytes}")
            }
            slack => format!(
                "{weights_bytes} of weights and {slack} of slack must fit in {free_before_load_bytes}"
            ),
        };
        let short = match budget.shortfall_bytes.unwrap_or_default() {
            Bytes::ZERO => "nothing is left for a KV pool".to_owned(),
            bytes => format!("the card is {bytes} short, before any KV pool"),
        };
        return format!("Here no setting works: {what}, and {short}.");
    };
    let (now, to) = (Fraction(current.fraction), Fraction(best));
    let range = match (budget.min_fraction.map(Fraction), budget.max_fraction.map(Fraction)) {
        (Some(_), Some(highest)) if *weights_bytes == Bytes::ZERO => {
            format!("; {highest} is the highest that can work")
        }
        (Some(lowest), Some(highest)) => format!("; {lowest} to {highest} works"),
        _ => String::new(),
    };
    let others = company.iter().map(|(family, at)| format!("{family} at {}", Fraction(*at)));
    let with = match others.collect::<Vec<_>>().join(" and ") {
        none if none.is_empty() => range.clone(),
        others => format!(", with the other {others}"),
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
        () if !current.boots => "leaves no room for a KV pool",
        () => "leaves too little slack",
    };
    let way = match () {
        () if best > current.fraction => "raise it to",
        () if best < current.fraction => "lower it to",
        () => "keep it at",
    };
    format!("{option} {now} {trouble}: {way} {to}{with}.")
}
