//! The plan as a file: JSON with a line for each test, which a diff can show.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::{Entry, Plan, WorkerCosts};
use crate::text::read_text;

const VERSION: u32 = 1;
/// A year. No sum of such times loses its precision.
const LONGEST: f64 = 365.0 * 86_400.0;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    gputrace_plan: u32,
    worker: WorkerCosts,
    #[serde(default)]
    fixtures: BTreeMap<String, Entry>,
    tests: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
struct Versioned {
    gputrace_plan: u32,
}

impl Plan {
    pub fn read(path: &Path) -> Result<Self> {
        let shown = path.display();
        let remedy = format!("`gputrace plan -o {shown}` writes one from a traced run");
        ensure!(path.exists(), "the plan {shown} is missing; {remedy}");
        let text = read_text(path)?;
        let stored = serde_json::from_str::<Stored>(&text);
        let version = match &stored {
            Ok(stored) => Some(stored.gputrace_plan),
            Err(_) => serde_json::from_str::<Versioned>(&text).ok().map(|it| it.gputrace_plan),
        };
        if let Some(found) = version.filter(|found| *found > VERSION) {
            bail!(
                "{shown} has plan version {found}, and this gputrace reads up to version {VERSION}; upgrade gputrace"
            );
        }
        let plan = stored.map_err(anyhow::Error::from).and_then(|stored| {
            Self { worker: stored.worker, fixtures: stored.fixtures, tests: stored.tests }.checked()
        });
        plan.with_context(|| format!("{shown} is damaged, or is not a plan ({remedy})"))
    }

    fn checked(self) -> Result<Self> {
        let entries = self.fixtures.iter().chain(&self.tests);
        let times = entries.map(|(key, entry)| (key.as_str(), entry.seconds));
        for (key, seconds) in times.chain([("worker", self.worker.seconds)]) {
            ensure!((0.0..=LONGEST).contains(&seconds), "{key:?} cannot take {seconds} seconds");
        }
        for (key, fixture) in &self.fixtures {
            ensure!(fixture.scope.is_some(), "the fixture {key:?} has no `scope`");
        }
        for (id, key) in
            self.tests.iter().flat_map(|(id, it)| it.fixtures.iter().map(move |key| (id, key)))
        {
            ensure!(self.fixtures.contains_key(key), "{id:?} uses {key:?}, which `fixtures` lacks");
        }
        Ok(self)
    }

    pub fn to_text(&self) -> Result<String> {
        let section = |entries: &BTreeMap<String, Entry>| -> Result<String> {
            let line = |(key, entry)| {
                Ok(format!(
                    "\n    {}: {}",
                    serde_json::to_string(key)?,
                    serde_json::to_string(entry)?
                ))
            };
            let lines = entries.iter().map(line).collect::<Result<Vec<_>>>()?;
            Ok(format!("{{{}\n  }}", lines.join(",")))
        };
        Ok(format!(
            "{{\n  \"gputrace_plan\": {VERSION},\n  \"worker\": {},\n  \"fixtures\": {},\n  \"tests\": {}\n}}\n",
            serde_json::to_string(&self.worker)?,
            section(&self.fixtures)?,
            section(&self.tests)?
        ))
    }

    /// Rounds the times to two digits, and keeps each of `before`'s that is still about right. So a
    /// plan that is written again differs only where the suite does.
    pub fn steady_times(&mut self, before: &Self) {
        self.worker.seconds = steady(self.worker.seconds, Some(before.worker.seconds));
        for (ours, theirs) in
            [(&mut self.fixtures, &before.fixtures), (&mut self.tests, &before.tests)]
        {
            for (key, entry) in ours {
                entry.seconds = steady(entry.seconds, theirs.get(key).map(|it| it.seconds));
            }
        }
    }
}

fn steady(seconds: f64, before: Option<f64>) -> f64 {
    let is_close = |before: &f64| *before > 0.0 && (seconds - before).abs() <= before / 4.0 + 0.1;
    before.filter(is_close).unwrap_or_else(|| {
        let step = 10f64.powf((seconds * 100.0).log10().floor().max(1.0) - 1.0);
        ((seconds * 100.0 / step).round() * step).max(1.0) / 100.0
    })
}

#[cfg(test)]
mod tests {
    use super::steady;

    #[test]
    fn a_time_has_two_digits_and_stays_while_it_is_about_right() {
        let fresh = [0.0, 0.004, 0.456, 1.26, 87.4, 1234.0].map(|seconds| steady(seconds, None));
        assert_eq!(fresh, [0.01, 0.01, 0.46, 1.3, 87.0, 1200.0]);
        let again = [(0.09, 0.01), (12.0, 10.0), (13.0, 10.0), (5.0, 10.0)];
        assert_eq!(again.map(|(now, before)| steady(now, Some(before))), [0.01, 10.0, 13.0, 5.0]);
    }
}
