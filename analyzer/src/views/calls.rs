//! Calls that leave no block, counted by where they were made.

use std::collections::BTreeMap;

use gputrace_format::{Overhead, past};

use crate::ledger::{Call, CallSite, IdMap, Ledger, Notice, ProcessId, StackRef, View};
use crate::units::Bytes;

#[derive(Default)]
pub struct Calls(IdMap<ProcessId, ProcessCalls>);

#[derive(Default)]
pub struct ProcessCalls {
    pub overheads: BTreeMap<(Overhead, CallSite), Repeated<()>>,
    /// By function, result and whether a pool tries again, with the largest size asked for.
    pub failures: BTreeMap<(String, i32, bool, CallSite), Repeated<Bytes>>,
    /// With the last free and total bytes that the program was told.
    pub queries: BTreeMap<CallSite, Repeated<(Bytes, Bytes)>>,
}

#[derive(Default)]
pub struct Repeated<T> {
    pub count: u64,
    /// The stack of the latest call.
    pub stack: StackRef,
    pub figures: T,
}

impl<T> Repeated<T> {
    fn again(&mut self, call: &Call) -> &mut T {
        (self.count, self.stack) = (self.count + 1, call.stack);
        &mut self.figures
    }
}

impl ProcessCalls {
    /// Nothing says in which spans they were made, so they count with the last of their site.
    fn count_omitted(&mut self, call: &Call, kind: &past::Call, count: u64) {
        let is_here =
            |(_, device, _, site): &CallSite| (*device, *site) == (call.device, call.site);
        let known = match kind {
            past::Call::Info(_) => {
                self.queries.iter_mut().rfind(|(at, _)| is_here(at)).map(|(_, it)| &mut it.count)
            }
            past::Call::Overhead(cause, _) => {
                let known =
                    self.overheads.iter_mut().rfind(|((why, at), _)| why == cause && is_here(at));
                known.map(|(_, it)| &mut it.count)
            }
            past::Call::Failed { call: function, result, .. } => {
                let mut known = self.failures.iter_mut();
                let known = known.rfind(|((name, code, _, at), _)| {
                    (name, code) == (function, result) && is_here(at)
                });
                known.map(|(_, it)| &mut it.count)
            }
            past::Call::Allocation(_) | past::Call::Tensor(_) => None,
        };
        known.into_iter().for_each(|known| *known = known.saturating_add(count));
    }
}

impl Calls {
    pub fn of(&self, process: ProcessId) -> &ProcessCalls {
        static NONE: ProcessCalls = ProcessCalls {
            overheads: BTreeMap::new(),
            failures: BTreeMap::new(),
            queries: BTreeMap::new(),
        };
        self.0.get(process).unwrap_or(&NONE)
    }
}

impl View for Calls {
    fn notice(&mut self, _: &Ledger, notice: &Notice) {
        match notice {
            Notice::Overhead(call, cause) => {
                let overheads = &mut self.0.or_default(call.process).overheads;
                overheads.entry((*cause, call.call_site())).or_default().again(call);
            }
            Notice::Query { call, free, total } => {
                let queries = &mut self.0.or_default(call.process).queries;
                *queries.entry(call.call_site()).or_default().again(call) = (*free, *total);
            }
            Notice::Failure(failed) => {
                let call = &failed.call;
                let key =
                    (failed.function.into(), failed.result, failed.is_retried, call.call_site());
                let failures = &mut self.0.or_default(call.process).failures;
                let largest = failures.entry(key).or_default().again(call);
                *largest = failed.wanted.max(*largest);
            }
            Notice::Omitted { call, kind, count } => {
                self.0.or_default(call.process).count_omitted(call, kind, *count)
            }
            _ => {}
        }
    }
}
