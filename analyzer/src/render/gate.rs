//! What a test fails with.

use super::text;
use crate::report::Finding;
use crate::units::{Bytes, count};

/// With pytest's heading and section around it, a failure stays within 25 lines.
const MAX_LINES: usize = 20;

pub fn render(failing: &[Finding], simulated: bool) -> String {
    let mut lines = Vec::new();
    for (index, finding) in failing.iter().enumerate() {
        let block = text::finding(finding, 2);
        if index > 0 && lines.len() + block.len() > MAX_LINES {
            let rest: Bytes = failing[index..].iter().map(|finding| finding.bytes).sum();
            lines.push(format!(
                "and {rest} at {}; see the report",
                count(failing.len() - index, "more site")
            ));
            break;
        }
        lines.extend(block);
    }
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
