//! The budget's promises, on seeded figures.

use proptest::prelude::*;

use super::formula::real;
use super::*;
use crate::scenario::seeded;
use crate::units::Bytes;

fn mebibytes(range: std::ops::Range<u64>) -> impl Strategy<Value = Bytes> {
    range.prop_map(|size| Bytes(size << 20))
}

/// One to three engines on one card.
fn any_card() -> impl Strategy<Value = Vec<Figures>> {
    let engine = (0..3usize, mebibytes(100..60_000), mebibytes(0..3_000), mebibytes(0..3_000));
    let card =
        (mebibytes(8_000..200_000), mebibytes(0..6_000), prop::collection::vec(engine, 1..4));
    card.prop_map(|(total, taken, engines)| {
        let figures =
            engines.into_iter().zip(0..).map(|((family, weights, graphs, transients), index)| {
                Figures {
                    gap: if index > 0 { CONTEXT } else { Bytes::ZERO },
                    weights,
                    graphs: Some(graphs),
                    transients: Some(transients),
                    ..Figures::new(Family::ALL[family], total, total - taken)
                }
            });
        figures.collect()
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn recommended_settings_boot_and_fit_the_card_together(card in any_card()) {
        let (budgets, free) = (budgets(&card), card[0].free);
        let fixed: Bytes = card.iter().map(|one| one.gap + one.weights + one.profiled()).sum();
        if budgets[0].recommended_fraction.is_none() {
            // A step of the setting is a thousandth of the card.
            prop_assert!(real(fixed) + real(card[0].total) / 250.0 > real(free));
            prop_assert_eq!(budgets[0].shortfall_bytes, Some(fixed - free));
            return Ok(());
        }
        let pools: Bytes = budgets.iter().map(|budget| budget.current.kv_bytes).sum();
        prop_assert!(fixed + pools <= free + Bytes(3));
        for budget in budgets {
            let range = budget.min_fraction..=budget.max_fraction;
            prop_assert!(budget.current.fits && range.contains(&budget.recommended_fraction));
        }
    }
}

#[test]
fn a_percentage_is_the_very_same_fraction() {
    for thousandths in 1..1000 {
        let (percent, plain) =
            (format!("{}.{} %", thousandths / 10, thousandths % 10), format!("0.{thousandths:03}"));
        assert_eq!(percent.parse::<Fraction>(), Ok(Fraction(plain.parse().unwrap())));
    }
}

#[test]
fn each_engines_words_are_known_and_others_are_not() {
    let said = |text| complaint_in(text).map(|said| (said.engine.key(), said.fraction));
    assert_eq!(said("ValueError: No available memory for the cache blocks."), Some(("vllm", None)));
    assert_eq!(
        said("(8 GiB KV cache is needed, which is larger than the available KV cache memory"),
        Some(("vllm", None))
    );
    let needs = "(1.49 GiB KV cache is needed, which is larger than the available KV cache memory";
    assert_eq!(complaint_in(needs).and_then(|said| said.needed).map(|kv| kv.0 >> 20), Some(1530));
    let older = "Not enough memory. Please try to increase --mem-fraction-static.";
    assert_eq!(said(older), Some(("sglang", None)));
    assert_eq!(
        said("Not enough memory. Current value: mem_fraction_static=0.7."),
        Some(("sglang", Some(0.7)))
    );
    assert_eq!(said("Not enough memory."), None);
}
