//! The thread that asks NVML, which may take milliseconds or hang, and must not hold up a test.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use gputrace_format::{Observation, Record, Time, Writer};

use crate::host::{Relations, nvml};
use crate::simulate::CARDS_VARIABLE;

const PERIOD: Duration = Duration::from_millis(200);
/// Boundaries that come faster than this share a sample.
const REST: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(5);

/// Each request may carry a channel that is closed once the sample is in the log.
pub struct Sampler(Sender<Option<Sender<()>>>);

impl Sampler {
    pub fn start(log: Arc<Writer>, relations: Relations) -> Self {
        let (requests, received) = unbounded();
        std::thread::spawn(move || run(&log, relations, &received));
        Self(requests)
    }

    pub fn soon(&self) {
        if self.0.is_empty() {
            let _ = self.0.send(None);
        }
    }

    pub fn now(&self) {
        let (done, awaited) = bounded(0);
        if self.0.send(Some(done)).is_ok() {
            let _ = awaited.recv_timeout(PATIENCE);
        }
    }
}

fn run(log: &Writer, mut relations: Relations, requests: &Receiver<Option<Sender<()>>>) {
    let observe = |observation| log.append(Time::now(), &Record::Observation(observation));
    let nvml = nvml::open();
    let devices = nvml.as_ref().map(nvml::list);
    let cards =
        devices.as_ref().map(|devices| devices.iter().map(|(card, _)| card.clone()).collect());
    let simulated = std::env::var_os(CARDS_VARIABLE).is_some();
    observe(Observation::Cards { cards: cards.map_err(|cause| (*cause).clone()), simulated });
    let Ok(devices) = devices else { return };
    loop {
        let mut waiting = match requests.recv_timeout(PERIOD) {
            Err(RecvTimeoutError::Disconnected) => return,
            Ok(None) => vec![requests.recv_timeout(REST).ok().flatten()],
            request => vec![request.ok().flatten()],
        };
        waiting.extend(requests.try_iter());
        let began = Time::now();
        let cards = devices
            .iter()
            .filter_map(|(card, device)| nvml::sample(card, device, |pid| relations.of(pid)));
        observe(Observation::Sample { began, cards: cards.collect() });
    }
}
