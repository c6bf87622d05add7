//! What the plugin, the Python API and `gputrace mark` tell of a run. See `docs/format.md`.

use std::collections::HashSet;

use gputrace_format::Phase;
use serde::{Deserialize, Serialize};

use super::counted::Declared;
use super::ids::RunnerId;
use super::runner::Inside;
use super::{Gap, Ledger, ProcessId, Span, SpanId, SpanKind};
use crate::units::Bytes;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "mark", rename_all = "snake_case")]
pub enum Mark {
    /// The plugin is present in this process.
    Session {
        settings: Option<String>,
        gated: bool,
        isolated: bool,
    },
    SessionEnd,
    /// A fixture's code starts to run. `key` names a wide one until its end.
    Enter {
        name: String,
        scope: String,
        key: Option<String>,
    },
    Leave,
    FixtureEnd {
        key: String,
    },
    Failed,
    /// The open test has failed with this engine's words for a refusal to start.
    Refused {
        engine: String,
        fraction: Option<f64>,
    },
    /// Without `bytes`, any leak is allowed.
    Allow {
        bytes: Option<Bytes>,
    },
    Limit {
        bytes: Bytes,
    },
    Sweep {
        cause: Option<Sweep>,
    },
    /// The fixture's value refers to these addresses and pids.
    Keep {
        key: String,
        numbers: HashSet<u64>,
    },
    /// The frames of the test's exception refer to these addresses.
    Traceback {
        addresses: HashSet<u64>,
    },
    /// The blocks that were just judged at these addresses are held as `text` says.
    Explain {
        addresses: HashSet<u64>,
        text: String,
    },
    /// Memory that is allocated through a file with this in its path is an opaque pool's.
    Pool {
        name: String,
        path: String,
    },
    /// That much of an opaque pool is in use, by its own count.
    Count {
        pool: String,
        device: u32,
        bytes: Bytes,
    },
    /// The gate judges the open test now.
    Judge,
    /// Opens a test, or a section if one is open and `speaker` is the process itself.
    Begin {
        name: String,
        speaker: Speaker,
        checked: bool,
    },
    /// A section that `raised` is not checked: its test answers for it.
    End {
        speaker: Speaker,
        raised: bool,
    },
}

/// What the gate lets go of before it judges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sweep {
    Garbage,
    Traceback,
}

/// Whose test a mark opens or closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Speaker {
    Process,
    /// The shell that ran `gputrace mark`.
    Parent,
    /// The process, for the rest of its life.
    Lifetime,
}

impl Ledger {
    pub(super) fn mark(&mut self, process: ProcessId, text: &str) {
        let Ok(mark) = serde_json::from_str(text) else { return self.note_gap(process, Gap::Mark) };
        match mark {
            Mark::Pool { name, path } => {
                return self.declared_pools.push(Declared { name: name.into(), path });
            }
            Mark::Count { pool, device, bytes } => {
                return self.count_pool(process, pool, device, bytes);
            }
            _ => {}
        }
        let by_parent = matches!(
            mark,
            Mark::Begin { speaker: Speaker::Parent, .. }
                | Mark::End { speaker: Speaker::Parent, .. }
        );
        if let Some(id) = self.runner_at(process, by_parent.into()) {
            self.obey(id, mark);
            self.note_owner(id);
        }
    }

    fn obey(&mut self, id: RunnerId, mark: Mark) {
        let runner = &mut self.runners[id];
        let test = runner.open.first().copied();
        match (mark, test) {
            (Mark::Session { settings, gated, isolated }, _) => {
                (runner.knows_scopes, runner.is_gated) = (true, gated);
                (runner.settings, runner.is_isolated) = (settings, isolated);
            }
            (Mark::SessionEnd, _) => {
                let identity = runner.identity;
                self.end_session(identity);
            }
            (Mark::Enter { name, scope, key }, _) => self.enter_fixture(id, name, scope, key),
            (Mark::Leave, _) => drop(runner.inside.pop()),
            (Mark::FixtureEnd { key }, _) => {
                if let Some(fixture) = runner.fixtures.remove(&key) {
                    runner.inside.retain(|inside| inside.span != Some(fixture));
                    self.spans[fixture].was_replaced = runner.phase == Some(Phase::Setup);
                    runner.closing.push(fixture);
                }
            }
            (Mark::Failed, Some(test)) => self.spans[test].failed = true,
            (Mark::Refused { engine, fraction }, Some(test)) => {
                self.note_complaint(test, engine, fraction)
            }
            (Mark::Allow { bytes }, Some(test)) => {
                self.spans[test].allowed = Some(bytes.unwrap_or(Bytes(u64::MAX)))
            }
            (Mark::Limit { bytes }, Some(test)) => self.spans[test].limit = Some(bytes),
            (Mark::Sweep { cause }, _) => runner.sweep = cause,
            (Mark::Keep { key, numbers }, Some(test)) => self.keep(test, &key, &numbers),
            (Mark::Traceback { addresses }, Some(test)) => self.note_traceback(test, &addresses),
            (Mark::Explain { addresses, text }, _) => self.explain(id, &addresses, text.into()),
            (Mark::Pool { .. } | Mark::Count { .. }, _) => {}
            (Mark::Judge, _) => self.end_test(id, true),
            (Mark::Begin { name, speaker: Speaker::Process, checked }, Some(_)) => {
                let section = self.begin_span(id, SpanKind::Section { checked }, name);
                self.spans[section].allowed = test.and_then(|test| self.spans[test].allowed);
                self.runners[id].open.push(section);
                self.runners[id].unfinished.push(section);
            }
            (Mark::Begin { name, speaker, .. }, _) => {
                runner.is_isolated |= speaker == Speaker::Lifetime;
                self.begin_test(id, name, Phase::Call);
                // Only a process that marks its own tests can be caught in the middle of one.
                let open = &self.runners[id].open;
                open.iter()
                    .for_each(|test| self.spans[*test].finished = speaker != Speaker::Process);
            }
            (Mark::End { raised, .. }, _) if runner.open.len() > 1 => {
                if let Some(section) = runner.open.pop() {
                    (runner.sweep, runner.section) = (None, Some(section));
                    self.spans[section].finished = true;
                    if raised {
                        self.spans[section].kind = SpanKind::Section { checked: false };
                    }
                    self.end_span(section);
                }
            }
            (Mark::End { .. }, _) => self.end_test(id, true),
            (
                Mark::Failed
                | Mark::Refused { .. }
                | Mark::Allow { .. }
                | Mark::Limit { .. }
                | Mark::Keep { .. }
                | Mark::Traceback { .. },
                None,
            ) => {}
        }
    }

    /// The test or fixture that a section lies in.
    pub fn outermost(&self, id: SpanId) -> SpanId {
        match &self.spans[id] {
            Span { kind: SpanKind::Section { .. }, within: Some(outer), .. } => {
                self.outermost(*outer)
            }
            _ => id,
        }
    }

    fn enter_fixture(&mut self, id: RunnerId, name: String, scope: String, key: Option<String>) {
        let span = key.map(|key| {
            self.runners[id].fixtures.get(&key).copied().unwrap_or_else(|| {
                let span = self.begin_span(id, SpanKind::Fixture { scope }, name.clone());
                let runner = &mut self.runners[id];
                self.spans[span].is_isolated = runner.is_isolated;
                runner.fixtures.insert(key, span);
                runner.unfinished.push(span);
                span
            })
        });
        let runner = &mut self.runners[id];
        runner.inside.push(Inside { name: name.into(), span, depth: runner.open.len() });
    }
}
