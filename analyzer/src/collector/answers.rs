//! What the collector can be asked: one line of JSON, answered by another.

use std::time::Duration;

use gputrace_format::{ProcessKey, Time};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::server::Collector;
use crate::host::key_of;
use crate::ledger::{RawFrame, Runner, SpanId};
use crate::live::{leftovers, reap};
use crate::report::Builder;
use crate::rules::{self, Reason};
use crate::run::Occasion;
use crate::units::Bytes;
use crate::{engines, render};

/// Past the wait by this much, an answer is given with whatever is known.
const GRACE: Duration = Duration::from_secs(2);

/// `pid` is the process that asks, or on whose behalf it is asked.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "snake_case")]
pub enum Request {
    Join {
        pid: u32,
    },
    Leave {
        pid: u32,
    },
    /// Sample the cards now.
    Sample,
    /// What does this process hold of its open test's and its finished fixtures' memory?
    Holding {
        pid: u32,
    },
    /// What did the test that just ended leave, or else the section? With `wait`, once that is certain.
    Verdict {
        pid: u32,
        wait: bool,
        table: bool,
    },
    /// Is an engine's refusal to start among these lines of a failed test?
    Complaint {
        text: String,
    },
    /// Did the open test run out of memory, and why?
    Victim {
        pid: u32,
    },
    /// Did the open test run out of memory because of other workers?
    Starved {
        pid: u32,
    },
    /// What do these workers hold of each card, and what do others?
    Occupancy {
        pids: Vec<u32>,
        /// Former workers, whose memory is about to come back.
        exiting: Vec<u32>,
        context: Bytes,
    },
    /// Answer once nothing under this process is left undecided.
    Settle {
        pid: u32,
    },
    /// The command that this process ran has ended. Answer once it is known what outlives it.
    Over {
        pid: u32,
        /// The command and its status, which its launcher alone is sure to know.
        command: Option<(ProcessKey, i32)>,
    },
    /// Which of its blocks should this Python process find the holders of?
    Suspects {
        pid: u32,
        occasion: Occasion,
    },
    /// Which processes did the test that just ended abandon?
    Abandoned {
        pid: u32,
    },
}

impl Collector {
    /// `None` while the answer has to wait.
    pub fn answer(&mut self, request: &Request, asked: Time) -> Option<Value> {
        let done = Some(json!({}));
        match *request {
            Request::Join { pid } => {
                self.members.lock().ok()?.owners.insert(key_of(pid));
                self.has_had_owner = true;
                if self.analysis.reload_policies(&self.directory).is_err() {
                    self.analysis.policies = Default::default();
                }
                self.sampler.now();
                done
            }
            Request::Leave { pid } => {
                self.members.lock().ok()?.owners.retain(|owner| owner.pid != pid);
                done
            }
            Request::Sample => {
                self.sampler.now();
                done
            }
            Request::Holding { pid } => {
                self.with_runner(pid, asked, |runner| Some(self.holding(runner)))
            }
            Request::Verdict { pid, wait, table } => {
                self.with_runner(pid, asked, |runner| self.verdict(runner, wait, table))
            }
            Request::Over { pid, command } => done.filter(|_| self.has_seen_out(pid, command)),
            Request::Abandoned { pid } => self.with_runner(pid, asked, |runner| {
                let abandoned = leftovers::abandoned_by(&self.analysis, &runner.just_ended());
                let builder = self.builder();
                Some(json!({"targets": reap::targets(&builder, &abandoned)}))
            }),
            Request::Suspects { pid, occasion } => {
                let identity = (self.domain, key_of(pid));
                if self.logs.is_behind(identity) && Time::now().since(asked) < GRACE {
                    return None;
                }
                let process = self.analysis.ledger.processes.latest(identity);
                let suspects =
                    process.map(|it| rules::Suspects::of(&self.analysis, it.id, occasion));
                suspects.filter(|it| !it.is_empty()).map(|it| json!(it)).or(done)
            }
            Request::Complaint { ref text } => {
                engines::complaint_in(text).map(|complaint| json!(complaint)).or(done)
            }
            Request::Victim { pid } => {
                self.with_runner(pid, asked, |runner| Some(self.victim(runner)))
            }
            Request::Starved { pid } => {
                self.with_runner(pid, asked, |it| Some(json!({"is_starved": self.is_starved(it)})))
            }
            Request::Occupancy { ref pids, ref exiting, context } => {
                let cards = self.analysis.ledger.devices.iter();
                Some(json!(Vec::from_iter(
                    cards.map(|(id, _)| self.occupancy(id, pids, exiting, context))
                )))
            }
            Request::Settle { pid } => {
                let root = (self.domain, key_of(pid));
                let open = self
                    .analysis
                    .ledger
                    .scopes
                    .spans()
                    .filter(|(_, span)| span.session_ended.is_none());
                let mut ours = open
                    .filter(|(_, span)| self.analysis.ledger.scopes[span.runner].is_under(root));
                done.filter(|_| !ours.any(|(id, _)| self.is_pending(id)))
            }
        }
    }

    /// A free that another thread has not returned from hides the runner's later records for a while.
    fn with_runner(
        &self,
        pid: u32,
        asked: Time,
        answer: impl FnOnce(&Runner) -> Option<Value>,
    ) -> Option<Value> {
        let identity = (self.domain, key_of(pid));
        match self.analysis.ledger.scopes.runner_of(identity) {
            Some(runner) if !self.logs.is_behind(identity) => answer(runner),
            Some(runner)
                if Time::now().since(asked) < self.analysis.policies.of(runner).wait + GRACE =>
            {
                None
            }
            _ => Some(json!({"unknown": true})),
        }
    }

    fn builder(&self) -> Builder<'_> {
        let mut builder = Builder::new(&self.analysis, &[]);
        builder.symbols = self.symbols.clone();
        builder
    }

    fn holding(&self, runner: &Runner) -> Value {
        let ledger = &self.analysis.ledger;
        let blocks =
            runner.open.last().into_iter().chain(&runner.closing).flat_map(|span| {
                ledger.scopes.blocks_in(&ledger.blocks, *span).map(|(_, info)| info)
            });
        let own = blocks.filter(|info| {
            info.in_use_on().is_some()
                && ledger.processes[info.process].identity() == runner.identity
        });
        let blocks = own.map(|info| {
            let caller = ledger.stacks.frames_of(info.stack).find_map(RawFrame::python_function);
            // A tensor is an object that Python has seen.
            let is_tensor = info.torch.allocated;
            let caller = caller.filter(|_| !is_tensor);
            json!({"address": info.address, "is_tensor": is_tensor, "caller": caller})
        });
        let others = ledger
            .processes
            .living()
            .filter(|(id, _)| !ledger.blocks[*id].tally.devices.is_empty());
        let pids = others.flat_map(|(_, process)| {
            runner
                .open
                .first()
                .into_iter()
                .flat_map(|test| ledger.scopes.pids_within(*test, process))
        });
        json!({
            "blocks": blocks.collect::<Vec<_>>(),
            "pids": pids.collect::<Vec<_>>(),
            "is_covered": rules::is_covered(ledger, self.analysis.policies.of(runner), runner),
        })
    }

    fn victim(&self, runner: &Runner) -> Value {
        let Some(&test) = runner.open.first() else { return json!({}) };
        let builder = self.builder();
        let failures = rules::oom::find(&self.analysis, Some(test));
        let failures: Vec<_> = failures.iter().map(|found| builder.finding(found)).collect();
        json!({"section": render::gate::victim(&failures)})
    }

    /// Whether the span's verdict may still change, or a dead process's memory is on its way back.
    fn is_pending(&self, id: SpanId) -> bool {
        let span = &self.analysis.ledger.scopes[id];
        let runner = &self.analysis.ledger.scopes[span.runner];
        let Some(age) = span.ended.map(|ended| Time::now().since(ended)) else { return false };
        let wait = self.analysis.policies.of(runner).wait;
        if age >= wait + GRACE {
            return false;
        }
        let mut returns = self
            .analysis
            .views
            .samples
            .returns
            .values()
            .filter(|awaited| awaited.during == Some(id));
        if age < wait && returns.any(|awaited| awaited.back.is_none()) {
            self.sampler.soon();
            return true;
        }
        rules::judge(&self.analysis, id).iter().any(|found| found.reason == Reason::Undecided)
    }

    fn verdict(&self, runner: &Runner, wait: bool, table: bool) -> Option<Value> {
        let spans = runner.just_ended();
        if wait && spans.iter().any(|span| self.is_pending(*span)) {
            return None;
        }
        let mut judged: Vec<_> =
            spans.iter().flat_map(|span| rules::judge(&self.analysis, *span)).collect();
        judged.retain(|found| found.reason.fails() || found.reason == Reason::Traceback);
        rules::sort(&mut judged);
        let has_losses =
            rules::losses(&self.analysis.ledger, runner.identity.1.pid).next().is_some();
        if judged.is_empty() && !table {
            return Some(json!({"has_losses": has_losses}));
        }
        let builder = self.builder();
        let (failing, excused): (Vec<_>, Vec<_>) =
            judged.iter().partition(|found| found.reason.fails());
        let text = |found: &[&rules::Finding]| {
            let findings: Vec<_> = found.iter().map(|found| builder.finding(found)).collect();
            (!findings.is_empty())
                .then(|| render::gate::render(&findings, self.analysis.ledger.simulated))
        };
        let is_own = |found: &&&rules::Finding| {
            found.process.is_some_and(|process| {
                self.analysis.ledger.processes[process].identity() == runner.identity
            })
        };
        let own = failing
            .iter()
            .filter(is_own)
            .filter_map(|found| found.leftovers())
            .map(|left| json!({"addresses": left.addresses, "are_tensors": left.are_tensors}));
        let table = spans.first().filter(|_| table).map(|test| {
            render::table::render(&builder.test(*test, Vec::new()), &builder.devices())
        });
        Some(json!({
            "failure": text(&failing),
            "remark": text(&excused),
            "table": table,
            "has_losses": has_losses,
            "bytes": failing.iter().map(|found| found.bytes).sum::<Bytes>(),
            "own_leaks": own.collect::<Vec<_>>(),
        }))
    }
}
