//! The report in the forms that CI services show.

pub mod diff;
pub mod github;
pub mod junit;
pub mod markdown;

use super::text;
use crate::report::{Finding, Place};

const CALLERS: usize = 3;
const MAX_LINES: usize = 40;
const MAX_CHARACTERS: usize = 500;

/// A place as the terminal shows it, within what these services take.
fn excerpt(place: &Place, findings: &[Finding]) -> String {
    let lines = text::entry(place, findings, CALLERS);
    let mut lines: Vec<_> = lines.iter().map(|line| shortened(line)).collect();
    // The last line is the fix.
    if lines.len() > MAX_LINES {
        lines.splice(MAX_LINES - 2..lines.len() - 1, ["      …".to_owned()]);
    }
    lines.join("\n")
}

fn shortened(line: &str) -> String {
    match line.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.to_owned(),
    }
}
