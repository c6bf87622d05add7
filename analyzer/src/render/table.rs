//! One test's figures on each card, printed as it ends.

use super::plain;
use crate::report::{CardUse, Device, Test};
use crate::units::Bytes;

pub fn render(test: &Test, devices: &[Device]) -> String {
    let row = |cells: [&str; 6]| {
        let [device, moment, figures @ ..] = cells;
        format!("  {device:<7} {moment:<7}{}", figures.map(|cell| format!("{cell:>12}")).concat())
    };
    let mut lines = vec![
        format!("gputrace: {}", plain(&test.id)),
        row(["", "", "allocated", "card used", "card free", "card total"]),
    ];
    for figures in &test.devices {
        let index = devices
            .iter()
            .find(|device| device.uuid == figures.device)
            .map_or(0, |device| device.index);
        let moments = [
            ("before", figures.before_bytes, figures.card_before),
            ("peak", figures.peak_bytes, figures.card_peak),
            ("after", figures.after_bytes, figures.card_after),
        ];
        for (moment, allocated, card) in moments {
            let cell = |pick: fn(CardUse) -> Bytes| {
                card.map_or("-".to_owned(), |card| pick(card).to_string())
            };
            let (used, free, total) = (
                cell(|card| card.used_bytes),
                cell(|card| card.free_bytes),
                cell(|card| card.total_bytes),
            );
            lines.push(row([
                &format!("GPU {index}"),
                moment,
                &allocated.to_string(),
                &used,
                &free,
                &total,
            ]));
        }
    }
    if test.devices.is_empty() { String::new() } else { lines.join("\n") }
}
