//! What each mark about tests and fixtures does to its runner.

use gputrace_format::Phase;

use super::runner::Inside;
use super::{Context, Scopes, SpanKind};
use crate::ledger::RunnerId;
use crate::run::{Mark, Speaker};
use crate::units::Bytes;

impl Scopes {
    pub(in crate::ledger) fn mark(&mut self, cx: &mut Context, id: RunnerId, mark: Mark) {
        let runner = &mut self.runners[id];
        let test = runner.test();
        match (mark, test) {
            (Mark::Session { settings, gated, isolated }, _) => {
                (runner.knows_scopes, runner.is_gated) = (true, gated);
                (runner.settings, runner.is_isolated) = (settings, isolated);
            }
            (Mark::SessionEnd, _) => {
                let identity = runner.identity;
                self.end_suite(id);
                self.end_session(cx, identity);
            }
            (Mark::SuiteStart, _) => runner.is_in_suite = true,
            (Mark::SuitePart, _) => runner.is_in_ancestors_suite = true,
            (Mark::SuiteEnd, _) => self.end_suite(id),
            (Mark::Enter { name, scope, key }, _) => self.enter_fixture(cx, id, name, scope, key),
            (Mark::Leave, _) => drop(runner.inside.pop()),
            (Mark::FixtureEnd { key }, _) => {
                if let Some(fixture) = runner.fixtures.remove(&key) {
                    runner.inside.retain(|inside| inside.span != Some(fixture));
                    self.spans[fixture].was_replaced = runner.phase == Some(Phase::Setup);
                    runner.closing.push(fixture);
                }
            }
            // pytest skips a marked test before it sets its variable, so that test opens no span.
            // What is said of it must not count for the test before it, which is still open.
            (Mark::Failed | Mark::Raised, Some(test))
                if runner.is_pytest && self.spans[test].finished => {}
            (Mark::Allow { .. } | Mark::Limit { .. }, _)
                if runner.phase == Some(Phase::Teardown) => {}
            (Mark::Failed, Some(test)) => {
                (self.spans[test].failed, self.spans[test].raised) = (true, true)
            }
            (Mark::Raised, Some(test)) => self.spans[test].raised = true,
            (Mark::Allow { bytes }, Some(test)) => {
                self.spans[test].allowed = Some(bytes.unwrap_or(Bytes(u64::MAX)))
            }
            (Mark::Limit { bytes }, Some(test)) => self.spans[test].limit = Some(bytes),
            (Mark::Sweep { cause }, _) => runner.sweep = cause,
            (Mark::Keep { key, numbers }, Some(test)) => self.keep(cx, test, &key, &numbers),
            (Mark::Traceback { addresses }, Some(test)) => {
                self.note_traceback(cx, test, &addresses)
            }
            (Mark::Unsearched { numbers }, Some(test)) => self.note_unsearched(cx, test, &numbers),
            (Mark::Explain { addresses, text }, _) => self.explain(cx, id, &addresses, text.into()),
            (Mark::Judge, _) => self.end_test(cx, id, true),
            (Mark::Begin { name, speaker: Speaker::Process, checked }, Some(_)) => {
                let section = self.begin_span(cx, id, SpanKind::Section { checked }, name);
                self.spans[section].allowed = test.and_then(|test| self.spans[test].allowed);
                self.spans[section].is_programs_own = !checked;
                self.runners[id].open.push(section);
                self.runners[id].unfinished.push(section);
            }
            (Mark::Begin { name, speaker, checked }, _) => {
                runner.is_isolated |= speaker == Speaker::Lifetime;
                self.begin_test(cx, id, name, Phase::Call);
                // Only a process that marks its own tests can be caught in the middle of one.
                for test in &self.runners[id].open {
                    self.spans[*test].finished = speaker != Speaker::Process;
                    self.spans[*test].is_programs_own = speaker == Speaker::Process && !checked;
                }
            }
            (Mark::End { raised, .. }, _) if runner.open.len() > 1 => {
                if let Some(section) = runner.open.pop() {
                    (runner.sweep, runner.section) = (None, Some(section));
                    self.spans[section].finished = true;
                    if raised {
                        self.spans[section].kind = SpanKind::Section { checked: false };
                    }
                    self.end_span(cx, section);
                }
            }
            (Mark::End { .. }, _) => self.end_test(cx, id, true),
            // The mark is about a test and none is open, or the ledger has dealt with it.
            _ => {}
        }
        self.note_owner(id, cx.now);
    }

    fn enter_fixture(
        &mut self,
        cx: &Context,
        id: RunnerId,
        name: String,
        scope: String,
        key: Option<String>,
    ) {
        let span = key.map(|key| {
            self.runners[id].fixtures.get(&key).copied().unwrap_or_else(|| {
                let span = self.begin_span(cx, id, SpanKind::Fixture { scope }, name.clone());
                let runner = &mut self.runners[id];
                self.spans[span].is_isolated = runner.is_isolated;
                runner.fixtures.insert(key, span);
                runner.unfinished.push(span);
                span
            })
        });
        let (runner, name) = (&mut self.runners[id], self.fixture_names.intern(&name));
        runner.inside.push(Inside { name, span, depth: runner.open.len() });
    }
}
