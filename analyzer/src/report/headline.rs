//! The verdict in a sentence.

use foldhash::HashSet;

use super::{Kind, Report, Verdict};
use crate::units::count;

impl Report {
    pub fn headline(&self) -> String {
        let command = self.runs.iter().find_map(|run| run.failure());
        let command = command.map(|how| format!("the command {how}"));
        let to_mend = self.places.iter().filter(|place| place.fails).count();
        let failures = self.findings.iter().filter(|finding| finding.kind == Kind::Oom).count();
        let others = self.places_that_do_not_fail();
        let parts = match self.verdict {
            Verdict::Findings => {
                let others = others.map(|others| format!(", and {others}")).unwrap_or_default();
                vec![Some(format!("{} to mend{others}", count(to_mend, "place"))), command]
            }
            Verdict::Incomplete => {
                let gaps = count(self.gaps.len(), "gap");
                let first = format!("incomplete: nothing fails, but the trace has {gaps}");
                vec![Some(first), others, command]
            }
            Verdict::Clean => vec![Some(self.clean(command, failures)), others],
        };
        let scope = [
            (self.runs.len() > 1).then(|| count(self.runs.len(), "run")),
            Some(count(self.tests.iter().filter(|test| test.within.is_none()).count(), "test")),
            Some(count(self.processes.len(), "process")),
            (failures > 0).then(|| count(failures, "out-of-memory failure")),
            self.simulated.then(|| "simulated GPU".to_owned()),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        let scope: Vec<_> = scope.into_iter().flatten().collect();
        format!("{} ({})", parts.join("; "), scope.join(", "))
    }

    fn clean(&self, command: Option<String>, failures: usize) -> String {
        match command {
            Some(command) => return format!("{command}, but no finding fails"),
            None if self.tests.is_empty() && failures > 0 => {
                "memory ran out, but no process is known to have died of it"
            }
            None if self.tests.is_empty() => "clean: no leak was found",
            None if self.findings.iter().any(|finding| finding.is_opaque_pool()) => {
                "clean at the driver; what is inside the libraries' pools was not seen"
            }
            None => "clean",
        }
        .to_owned()
    }

    fn places_that_do_not_fail(&self) -> Option<String> {
        let others = self.places.iter().filter(|place| !place.fails);
        // A test that expects the error, and passes, is not too big.
        let failed = self.tests.iter().filter(|test| test.failed).map(|test| &test.id);
        let failed: HashSet<_> = failed.collect();
        let (too_big, others): (Vec<_>, Vec<_>) = others
            .partition(|it| it.is_too_big() && it.tests.iter().any(|test| failed.contains(test)));
        let too_big = too_big.iter().flat_map(|it| &it.tests).filter(|test| failed.contains(test));
        let too_big: HashSet<_> = too_big.collect();
        let too_big = match too_big.len() {
            0 => None,
            1 => Some("1 test that is too big for its GPU".to_owned()),
            several => Some(format!("{several} tests that are too big for their GPU")),
        };
        let others =
            (!others.is_empty()).then(|| format!("{} to check", count(others.len(), "place")));
        [too_big, others].into_iter().flatten().reduce(|one, other| format!("{one} and {other}"))
    }
}
