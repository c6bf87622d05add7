//! What the doctor found. The JSON's fields may be added to, but not changed.

use serde::Serialize;

use crate::text::plain;
use crate::units::count;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Tracing works, and sees less than it could.
    Warning,
    Problem,
    Skipped,
}

#[derive(Serialize)]
pub struct Check {
    name: &'static str,
    status: Status,
    message: String,
    fix: Option<String>,
}

impl Check {
    /// It passes, unless it is given a remedy.
    pub fn new(name: &'static str, message: impl Into<String>) -> Self {
        Self { name, status: Status::Ok, message: message.into(), fix: None }
    }

    pub fn skipped(name: &'static str, why: &str) -> Self {
        Self { status: Status::Skipped, ..Self::new(name, why) }
    }

    pub fn warning(self, fix: impl Into<String>) -> Self {
        Self { status: Status::Warning, fix: Some(fix.into()), ..self }
    }

    pub fn problem(self, fix: impl Into<String>) -> Self {
        Self { status: Status::Problem, fix: Some(fix.into()), ..self }
    }

    pub fn is_ok(&self) -> bool {
        self.status == Status::Ok
    }
}

#[derive(Serialize)]
pub struct Diagnosis {
    schema: u32,
    version: &'static str,
    simulated: bool,
    pub works: bool,
    checks: Vec<Check>,
}

impl Diagnosis {
    pub fn new(checks: Vec<Check>, simulated: bool) -> Self {
        let works = checks.iter().all(|check| check.status != Status::Problem);
        Self { schema: 1, version: env!("CARGO_PKG_VERSION"), simulated, works, checks }
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for Check { name, status, message, fix } in &self.checks {
            let status = match status {
                Status::Ok => "ok",
                Status::Warning => "warning",
                Status::Problem => "PROBLEM",
                Status::Skipped => "skipped",
            };
            let lines =
                message.lines().map(plain).chain(fix.iter().map(|fix| format!("fix: {fix}")));
            let lines = lines.collect::<Vec<_>>().join(&format!("\n{:21}", ""));
            text += &format!("{status:9}{name:12}{lines}\n");
        }
        let number = |status| self.checks.iter().filter(|check| check.status == status).count();
        let verdict = match (number(Status::Problem), number(Status::Warning)) {
            (0, 0) => "tracing works".to_owned(),
            (0, warnings) => format!("tracing works, with {}", count(warnings, "warning")),
            (problems, _) => count(problems, "problem"),
        };
        let simulated = if self.simulated { " (simulated GPUs; no GPU was tried)" } else { "" };
        text + &format!("gputrace {}: {verdict}{simulated}\n", self.version)
    }
}
