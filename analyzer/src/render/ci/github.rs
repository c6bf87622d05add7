//! GitHub's workflow commands, which put each place to mend on its line of a pull request.

use super::excerpt;
use crate::render::plain;
use crate::report::{Finding, Place, Report};
use crate::units::count;

/// GitHub shows this many errors of a step, and as many warnings.
const SHOWN: usize = 10;

/// `in_checkout` gives a file's path from the repository's root, if it is one of its files.
pub fn render(report: &Report, in_checkout: impl Fn(&str) -> Option<String>) -> String {
    let mut text = String::new();
    for (level, fails) in [("error", true), ("warning", false)] {
        let entries = report.places.iter().chain(&report.gaps).filter(|it| it.fails == fails);
        for entry in entries.take(SHOWN) {
            let first = &report.findings[entry.findings[0]];
            let place = location(entry, first, &in_checkout).unwrap_or_default();
            let several = (entry.tests.len() > 1).then(|| count(entry.tests.len(), "test"));
            let owner = several.or(first.owner()).map(|owner| format!(" in {owner}"));
            let title = format!("gputrace: {}{}", entry.kind.name(), owner.unwrap_or_default());
            let excerpt = data(&excerpt(entry, &report.findings));
            text += &format!("::{level} {place}title={}::{excerpt}\n", property(&title));
        }
    }
    text
}

/// The line to mend, or the nearest to it that is in the repository, or else the test's file.
fn location(
    entry: &Place,
    finding: &Finding,
    in_checkout: impl Fn(&str) -> Option<String>,
) -> Option<String> {
    let nearby =
        entry.stored_at.iter().chain(&entry.site).chain(&entry.callers).chain(&entry.through);
    let mut users = nearby.chain(finding.origin.frames()).filter(|frame| frame.is_users);
    let line = users.find_map(|frame| in_checkout(frame.file.as_ref()?).zip(frame.line));
    if let Some((file, line)) = line {
        return Some(format!("file={},line={line},", property(&file)));
    }
    let (file, _) = finding.test.as_ref()?.split_once("::")?;
    Some(format!("file={},", property(&in_checkout(file)?)))
}

fn data(text: &str) -> String {
    text.replace('%', "%25").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(&super::shortened(&plain(text))).replace(':', "%3A").replace(',', "%2C")
}
