//! What a test fails with.

use super::text;
use crate::report::{Finding, places};
use crate::units::{Bytes, count};

/// With pytest's heading and section around it, a failure stays within 25 lines.
const MAX_LINES: usize = 19;

pub fn render(findings: &[Finding], simulated: bool) -> String {
    let (places, mut lines) = (places::of(findings, |_| true), Vec::new());
    for (index, place) in places.iter().enumerate() {
        let block = text::entry(place, findings, 2);
        if index > 0 && lines.len() + block.len() > MAX_LINES {
            let rest: Bytes = places[index..].iter().map(|place| place.bytes).sum();
            let more = count(places.len() - index, "more place");
            lines.push(format!("and {rest} at {more}; see the report"));
            break;
        }
        lines.extend(block);
    }
    lines.extend(text::pointer(places.iter().map(|place| place.reason)));
    lines.extend(simulated.then(|| "(on the simulated driver)".to_owned()));
    lines.join("\n")
}

/// The section for a test that ran out of memory: its last failure, and who caused that.
pub fn victim(failures: &[Finding]) -> Option<String> {
    let (last, earlier) = failures.split_last()?;
    let mut lines = text::victim(last);
    if !earlier.is_empty() {
        lines.push(format!(
            "and {} in this test; see the report",
            count(earlier.len(), "earlier failure")
        ));
    }
    Some(lines.join("\n"))
}
