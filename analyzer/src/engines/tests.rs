//! The budget's promises, on seeded figures.

use super::formula::real;
use super::*;
use crate::units::Bytes;

fn any_card(chance: &mut fastrand::Rng) -> Vec<Figures> {
    let mut mebibytes = |range| Bytes(chance.u64(range) << 20);
    let total = mebibytes(8_000..200_000);
    let (free, engines) = (total - mebibytes(0..6_000), (mebibytes(1..4).0 >> 20) as usize);
    let engine = |index| Figures {
        gap: if index > 0 { CONTEXT } else { Bytes::ZERO },
        weights: mebibytes(100..60_000),
        graphs: Some(mebibytes(0..3_000)),
        transients: Some(mebibytes(0..3_000)),
        ..Figures::new(Family::ALL[(mebibytes(0..3).0 >> 20) as usize], total, free)
    };
    (0..engines).map(engine).collect()
}

#[test]
fn recommended_settings_boot_and_fit_the_card_together() {
    let mut planned = 0;
    for seed in 0..300 {
        let card = any_card(&mut fastrand::Rng::with_seed(seed));
        let (budgets, free) = (budgets(&card), card[0].free);
        let fixed: Bytes = card.iter().map(|one| one.gap + one.weights + one.profiled()).sum();
        if budgets[0].recommended_fraction.is_none() {
            // A step of the setting is a thousandth of the card.
            assert!(real(fixed) + real(card[0].total) / 250.0 > real(free), "seed {seed}");
            assert_eq!(budgets[0].shortfall_bytes, Some(fixed - free), "seed {seed}");
            continue;
        }
        planned += 1;
        let pools: Bytes = budgets.iter().map(|budget| budget.current.kv_bytes).sum();
        assert!(fixed + pools <= free + Bytes(3), "seed {seed}");
        for budget in budgets {
            let range = budget.min_fraction..=budget.max_fraction;
            assert!(budget.current.fits && range.contains(&budget.recommended_fraction), "{seed}");
        }
    }
    assert!(planned > 100);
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
    let said = |text| complaint_in(text).map(|(family, fraction)| (family.key(), fraction));
    assert_eq!(said("ValueError: No available memory for the cache blocks."), Some(("vllm", None)));
    assert_eq!(
        said("(8 GiB KV cache is needed, which is larger than the available KV cache memory"),
        Some(("vllm", None))
    );
    let older = "Not enough memory. Please try to increase --mem-fraction-static.";
    assert_eq!(said(older), Some(("sglang", None)));
    assert_eq!(
        said("Not enough memory. Current value: mem_fraction_static=0.7."),
        Some(("sglang", Some(0.7)))
    );
    assert_eq!(said("Not enough memory."), None);
}
