//! Layouts of the report. They compute nothing.

pub mod ci;
pub mod engines;
pub mod gate;
pub mod html;
pub mod live;
pub mod table;
pub mod text;
pub mod top;

use crate::report::{Frame, Kind, Report, Verdict};
use crate::units::count;

/// A user's text as one line that cannot steer a terminal.
pub fn plain(text: &str) -> String {
    let is_unsafe = |c: char| {
        c.is_control()
            || ('\u{202a}'..='\u{202e}').contains(&c)
            || ('\u{2066}'..='\u{2069}').contains(&c)
    };
    if !text.chars().any(is_unsafe) {
        return text.to_owned();
    }
    text.chars()
        .map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// `engine.py:88 in allocate_kv_cache`, with the path cut down if it lies under this directory.
pub fn place(frame: &Frame) -> String {
    let here = std::env::current_dir().unwrap_or_default().join("").to_string_lossy().into_owned();
    let short = |path: &str| {
        let installed = path.rsplit_once("-packages/").map(|(_, rest)| rest);
        installed.or(path.strip_prefix(&here).filter(|_| here != "/")).unwrap_or(path).to_owned()
    };
    // A C++ name without its parameters.
    let function = frame
        .function
        .split_once('(')
        .map(|(name, _)| name)
        .filter(|name| !name.is_empty() && !name.ends_with("::"))
        .unwrap_or(&frame.function);
    match (&frame.file, frame.line, &frame.module) {
        (Some(file), Some(line), _) => format!("{}:{line} in {}", short(file), function),
        (_, _, Some(module)) if !function.contains("+0x") => {
            format!("{} in {}", function, module.rsplit('/').next().unwrap_or(module))
        }
        (Some(file), None, _) => format!("{} in {}", short(file), function),
        _ => function.to_owned(),
    }
}

/// The verdict in a sentence.
pub fn headline(report: &Report) -> String {
    let (tests, processes) = (
        count(report.tests.iter().filter(|test| test.within.is_none()).count(), "test"),
        count(report.processes.len(), "process"),
    );
    let findings = report.findings.iter();
    let failures = findings.clone().filter(|finding| finding.kind == Kind::Oom).count();
    let parts = [
        (report.runs.len() > 1).then(|| count(report.runs.len(), "run")),
        Some(tests),
        Some(processes),
        (failures > 0).then(|| count(failures, "out-of-memory failure")),
        report.simulated.then(|| "simulated GPU".to_owned()),
    ];
    let scope = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let has_opaque = findings.clone().any(|finding| finding.is_opaque_pool());
    match report.verdict {
        Verdict::Findings => format!(
            "{} ({scope})",
            count(findings.filter(|finding| finding.fails).count(), "failing finding")
        ),
        Verdict::Incomplete => {
            let gaps = count(findings.filter(|finding| finding.kind == Kind::Blind).count(), "gap");
            format!("incomplete: nothing fails, but the trace has {gaps} ({scope})")
        }
        Verdict::Clean if report.tests.is_empty() => {
            format!("clean: there were no tests to judge ({scope})")
        }
        Verdict::Clean if has_opaque => format!(
            "clean at the driver; what is inside the libraries' pools was not seen ({scope})"
        ),
        Verdict::Clean => format!("clean ({scope})"),
    }
}

pub fn label(kind: Kind) -> &'static str {
    match kind {
        Kind::Leak => "leak",
        Kind::Orphan => "orphan",
        Kind::Peak => "peak",
        Kind::Oom => "oom",
        Kind::Blind => "blind",
        Kind::PoolFull => "pool-full",
        Kind::Late => "late",
        Kind::Cycle => "cycle",
        Kind::Cached => "cached",
        Kind::OneTime => "one-time",
        Kind::Foreign => "foreign",
    }
}
