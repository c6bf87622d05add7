//! GitHub's workflow commands, which put each finding on its line of a pull request.

use super::excerpt;
use crate::render::{label, plain};
use crate::report::{Finding, Report};

/// GitHub shows this many errors of a step, and as many warnings.
const SHOWN: usize = 10;

/// `in_checkout` gives a file's path from the repository's root, if it is one of its files.
pub fn render(report: &Report, in_checkout: impl Fn(&str) -> Option<String>) -> String {
    let mut text = String::new();
    for (level, fails) in [("error", true), ("warning", false)] {
        let findings = report.findings.iter().filter(|it| it.urgent && it.fails == fails);
        for finding in findings.take(SHOWN) {
            let place = place(finding, &in_checkout).unwrap_or_default();
            let owner = finding.owner().map(|owner| format!(" in {owner}")).unwrap_or_default();
            let title = property(&format!("gputrace: {}{owner}", label(finding.kind)));
            text += &format!("::{level} {place}title={title}::{}\n", data(&excerpt(finding)));
        }
    }
    text
}

/// The innermost line that is in the repository, or else the test's file.
fn place(finding: &Finding, in_checkout: impl Fn(&str) -> Option<String>) -> Option<String> {
    let mut users = finding.origin.stack.iter().filter(|frame| frame.is_users);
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
