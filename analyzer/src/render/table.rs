//! One test's figures on each card, printed as it ends.

use super::plain;
use crate::report::{Device, Test};
use crate::units::Bytes;

const COLUMNS: [&str; 7] =
    ["allocated", "GPU used", "GPU free", "GPU total", "tensors", "reserved", "cache free"];
const WITHOUT_PYTORCH: usize = 4;

pub fn render(test: &Test, devices: &[Device]) -> String {
    let has_torch = test.devices.iter().any(|figures| figures.pytorch_peak.is_some());
    let row = |device: &str, moment: &str, cells: [String; 7]| {
        let shown = cells.iter().take(if has_torch { COLUMNS.len() } else { WITHOUT_PYTORCH });
        format!(
            "  {device:<7} {moment:<7}{}",
            shown.map(|cell| format!("{cell:>12}")).collect::<String>()
        )
    };
    let mut lines =
        vec![format!("gputrace: {}", plain(&test.id)), row("", "", COLUMNS.map(Into::into))];
    for figures in &test.devices {
        let index = devices
            .iter()
            .find(|device| device.uuid == figures.device)
            .map_or(0, |device| device.index);
        let moments = [
            ("before", figures.before_bytes, figures.card_before, figures.pytorch_before),
            ("peak", figures.peak_bytes, figures.card_peak, figures.pytorch_peak),
            ("after", figures.after_bytes, figures.card_after, figures.pytorch_after),
        ];
        for (moment, allocated, card, torch) in moments {
            let cells = [
                Some(allocated),
                card.map(|card| card.used_bytes),
                card.map(|card| card.free_bytes),
                card.map(|card| card.total_bytes),
                torch.map(|torch| torch.allocated_bytes),
                torch.map(|torch| torch.reserved_bytes),
                torch.map(|torch| torch.free_in_cache_bytes),
            ];
            let text = |cell: Option<Bytes>| cell.map_or("-".to_owned(), |bytes| bytes.to_string());
            lines.push(row(&format!("GPU {index}"), moment, cells.map(text)));
        }
    }
    if test.devices.is_empty() { String::new() } else { lines.join("\n") }
}
