//! JUnit XML: a case for each test, and one for each other owner of a failing finding.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::excerpt;
use crate::render::plain;
use crate::report::{Finding, Kind, Report, Test, places};

/// Also each case's class, which keeps it apart from the runner's own case for that test.
const SUITE: &str = "gputrace";
const GAPS: &str = "the trace is complete";
const UNOWNED: &str = "the run";

/// All attempts of a test are one case.
#[derive(Default)]
struct Case<'a> {
    attempts: Vec<&'a Test>,
    findings: Vec<Finding>,
}

pub fn render(report: &Report) -> Result<String> {
    let (mut names, mut cases) = (Vec::new(), HashMap::<String, Case>::new());
    for test in report.tests.iter().filter(|test| test.within.is_none()) {
        names.push(test.id.clone());
        cases.entry(test.id.clone()).or_default().attempts.push(test);
    }
    for finding in &report.findings {
        if finding.urgent || finding.kind == Kind::Oom {
            let name = match finding.kind {
                Kind::Blind => GAPS.to_owned(),
                _ => finding.owner().unwrap_or_else(|| UNOWNED.to_owned()),
            };
            names.push(name.clone());
            cases.entry(name).or_default().findings.push(finding.clone());
        }
    }
    let mut suite = TestSuite::new(SUITE);
    let said = [report.headline()].into_iter().chain(report.notes.iter().map(|note| plain(note)));
    suite.set_system_out(xml(&said.collect::<Vec<_>>().join("\n")));
    let gaps = report.tests_with_gaps();
    for name in &names {
        suite.add_test_cases(
            cases.remove(name).map(|case| case.named(name, gaps.contains(&**name))),
        );
    }
    let mut document = quick_junit::Report::new(SUITE);
    document.add_test_suite(suite);
    Ok(document.to_string()?)
}

impl Case<'_> {
    fn named(self, name: &str, has_gap: bool) -> TestCase {
        let places = places::of(&self.findings, |_| true);
        let texts: Vec<_> = places.iter().map(|place| excerpt(place, &self.findings)).collect();
        let text = xml(&texts.join("\n\n"));
        let mut case = TestCase::new(xml(&plain(name)), TestCaseStatus::success());
        case.set_classname(SUITE);
        // Failing places come first.
        match places.first() {
            Some(first) if first.fails || first.kind == Kind::Blind => {
                let kind =
                    if first.fails { NonSuccessKind::Failure } else { NonSuccessKind::Error };
                case.status = TestCaseStatus::non_success(kind);
                case.status.set_type(first.kind.name()).set_description(text);
                case.status.set_message(xml(&plain(&first.message)));
            }
            Some(_) => _ = case.set_system_out(text),
            None => {}
        }
        if has_gap && matches!(case.status, TestCaseStatus::Success { .. }) {
            case.status = TestCaseStatus::skipped();
            case.status.set_message("The trace does not show all of this test.");
        }
        let seconds = self.attempts.iter().filter_map(|test| test.seconds).sum();
        case.set_time(Duration::try_from_secs_f64(seconds).unwrap_or_default());
        if let Some(peak) = self.attempts.iter().map(|test| test.peak_bytes).max() {
            case.add_property(("gpu_peak_bytes".to_owned(), peak.0.to_string()));
        }
        case
    }
}

/// XML has no way to write these two.
fn xml(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
