//! The scheduler's orders, with all that a worker is to record and to say.

use serde_json::{Value, json};

use super::Session;
use crate::run::{Booking, Seat, Why};
use crate::schedule::{Order, Run, Scheduler};
use crate::units::count;

impl Session<'_> {
    pub(super) fn describe(&self, order: Order) -> Value {
        match order {
            Order::Start(worker) => json!({"order": "start", "worker": worker}),
            Order::Retire(worker) => {
                json!({"order": "retire", "worker": worker, "pid": self.pids[worker]})
            }
            Order::Run(run) => {
                let (worker, workers) = (run.worker, self.pids.len());
                let home = Scheduler::homes(&self.cards.totals(), workers)[worker];
                json!({
                    "order": "run",
                    "worker": worker,
                    "pid": self.pids[worker],
                    "seat": Seat { worker, workers, cards: self.cards.uuids(), home },
                    "tests": Vec::from_iter(run.tests.iter().map(|test| self.test(&run, *test))),
                    "next": run.next,
                    "may_repeat": !matches!(run.why, Some(Why::Starved | Why::NoRoom)),
                })
            }
        }
    }

    fn test(&self, run: &Run, index: usize) -> Value {
        let (plan, test) = (self.scheduler.suite.plan, &self.scheduler.suite.tests[index]);
        let booking = Booking {
            // As in the library's record of the test.
            test: test.id.chars().take(16_384).collect(),
            booked: run.booked.to_vec(),
            alone_on: run.alone_on.clone(),
            why: run.why,
            planned: test.entry.map(|entry| (entry.seconds, plan.need(entry).to_vec())),
        };
        let shortfall = run
            .why
            .filter(|why| *why == Why::TooLarge)
            .and_then(|_| self.scheduler.shortfall(index));
        let refusal = shortfall.map(|(needed, has)| {
            format!(
                "gputrace: this test needs {needed} of one GPU, with its fixtures and its context, and the GPU has {has}, so it was not run.\n\
                 Fix: run it on a larger GPU, skip it here with a marker, or write the plan again if the test has become smaller."
            )
        });
        // It is shown only if the test fails.
        let remark = match run.why {
            Some(Why::Starved) => Some("The test first ran out of GPU memory beside other workers. This is its second run, with the GPUs to itself.".to_owned()),
            Some(Why::NoRoom) => Some("Processes outside this run, or memory that tests left behind, left no GPU with the room that this test needs. It ran last, alone on the emptiest GPU.".to_owned()),
            Some(Why::TooFewCards) => test.entry.map(|entry| {
                let (used, visible) = (plan.smallest_cards(entry).len(), self.cards.totals().len());
                format!("The plan has this test on {}, and this run sees {visible}.", count(used, "GPU"))
            }),
            _ => None,
        };
        json!({"index": index, "booking": booking, "refusal": refusal, "remark": remark})
    }
}
