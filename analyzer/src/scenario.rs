//! Writes a made-up run record by record, so that a rule or a view is tested with no process.
//!
//! ```text
//! let mut run = Scenario::new();
//! run.test("test_a", |run| _ = run.allocate("test_a:3", 64 * MIB));
//! insta::assert_snapshot!(run.end().findings());
//! ```
//!
//! A stack is written innermost first, as `helper:7 test_a:3`. Those lines are in `/project/suite.py`.
//! A frame that starts with `/` is a native library.

use std::fmt::Write;
use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::quality::FixedState;
use gputrace_format::*;
use serde_json::Value;

use crate::analysis::Analysis;
use crate::report::symbols::{Resolved, Symbols};
use crate::report::{Builder, Report};
use crate::run::{Event, LogId};
use crate::views::Extra;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const RUNNER: u32 = 100;
pub const COLLECTOR: u32 = 99;
/// The one GPU's UUID and size.
const UUID: [u8; 16] = [1; 16];
pub const TOTAL: u64 = 24 * GIB;
const GPU: Location = Location::Device(Ordinal(0));

pub struct Scenario {
    pub analysis: Analysis,
    /// The process whose log the next records go to.
    pub pid: u32,
    pub now: Time,
    starts: Vec<Start>,
    living: Vec<u32>,
    next_address: u64,
    /// The stacks that follow are within pytest's frames.
    is_in_pytest: bool,
}

impl Scenario {
    /// A run whose first process is `RUNNER`, without the plugin.
    pub fn new() -> Self {
        let (analysis, now) = (Analysis::with(Extra::Timeline), Time(1_000_000_000));
        let (starts, living, is_in_pytest) = Default::default();
        let mut run =
            Self { analysis, pid: RUNNER, now, starts, living, next_address: GIB, is_in_pytest };
        run.start(RUNNER, None, Domain(0));
        run
    }

    /// The same with the plugin, which marks fixtures.
    pub fn with_plugin(gated: bool) -> Self {
        let mut run = Self::new();
        run.mark(serde_json::json!({"mark": "session", "gated": gated, "isolated": false}));
        run
    }

    /// Each record comes a microsecond after the one before.
    pub fn record(&mut self, record: Record) {
        self.now.0 += 1000;
        self.analysis.apply(Event::Records(LogId(self.pid as usize), &[(self.now, record)]));
    }

    pub fn memory(&mut self, memory: Memory) {
        self.record(Record::Memory(memory));
    }

    pub fn mark(&mut self, mark: Value) {
        self.record(Record::Mark(mark.to_string()));
    }

    pub fn wait(&mut self, seconds: f64) {
        self.now.0 += Duration::from_secs_f64(seconds).as_nanos() as u64;
    }

    /// Lets another process write the records.
    pub fn by<T>(&mut self, pid: u32, work: impl FnOnce(&mut Self) -> T) -> T {
        let earlier = (self.pid, self.is_in_pytest);
        (self.pid, self.is_in_pytest) = (pid, self.is_in_pytest && pid == RUNNER);
        let result = work(self);
        (self.pid, self.is_in_pytest) = earlier;
        result
    }

    pub fn key(&self, pid: u32) -> ProcessKey {
        self.start_of(pid).key
    }

    fn start_of(&self, pid: u32) -> &Start {
        self.starts.iter().find(|start| start.key.pid == pid).expect("a process that has started")
    }

    pub fn start(&mut self, pid: u32, parent: Option<u32>, domain: Domain) {
        // The kernel dates a start to a hundredth of a second.
        self.wait(0.02);
        let key = ProcessKey { pid, start_ticks: self.now.0 / 10_000_000 };
        let parent = parent.map(|parent| self.start_of(parent));
        let ancestors = parent.iter().flat_map(|parent| {
            let own = Ancestor { key: parent.key, name: "python".into(), arguments: Vec::new() };
            [own].into_iter().chain(parent.ancestors.clone())
        });
        let (ancestors, root) = (ancestors.collect(), parent.map_or(key, |parent| parent.root));
        let start = Start { key, domain, born: self.now, ancestors, root, ..Start::default() };
        self.starts.push(start.clone());
        self.living.push(pid);
        let device = Device { uuid: UUID, total_bytes: TOTAL, ..Device::default() };
        self.by(pid, |run| {
            run.record(Record::Start(start.into()));
            run.record(Record::Title { name: "python".into(), arguments: Vec::new() });
            run.record(Record::Driver(
                Driver { devices: vec![device], ..Driver::default() }.into(),
            ));
        });
        self.wait(0.02);
    }

    /// Starts a child of the current process, which then does that.
    pub fn spawn<T>(&mut self, pid: u32, work: impl FnOnce(&mut Self) -> T) -> T {
        self.start(pid, Some(self.pid), Domain(0));
        self.by(pid, work)
    }

    pub fn exit(&mut self, pid: u32) {
        self.by(pid, |run| run.record(Record::Exit));
        self.kill(pid);
    }

    /// Nothing is recorded, until a census misses the process.
    pub fn kill(&mut self, pid: u32) {
        self.living.retain(|living| *living != pid);
    }

    /// The current process notes who lives.
    pub fn census(&mut self) {
        let alive = self.living.iter().map(|pid| Living { key: self.key(*pid), parent: 0 });
        let mut alive: Vec<_> = alive.collect();
        alive.sort_by_key(|living| living.key);
        self.wait(0.001);
        self.record(Record::Census(Census { began: self.now, alive, fork_holders: Vec::new() }));
    }

    pub fn observe(&mut self, observation: Observation) {
        if self.starts.iter().all(|start| start.key.pid != COLLECTOR) {
            self.start(COLLECTOR, None, Domain(0));
        }
        self.by(COLLECTOR, |run| run.record(Record::Observation(observation)));
    }

    /// NVML lists these pids with their bytes, and nothing else is in use.
    pub fn sample(&mut self, holders: &[(u32, u64, Relation)]) {
        let used = holders.iter().map(|(_, bytes, _)| bytes).sum();
        let holders = holders.iter().cloned();
        let holders =
            holders.map(|(pid, bytes, relation)| Holder { pid, bytes: Some(bytes), relation });
        let holders = Some(holders.collect());
        let card = CardSample { uuid: UUID, used, free: TOTAL - used, total: TOTAL, holders };
        self.observe(Observation::Sample { began: self.now, cards: vec![card] });
    }

    /// Defines the stack in the current process's log.
    pub fn origin(&mut self, stack: &str) -> Origin {
        let id = |text: &str| FixedState::default().hash_one(text);
        let harness = self.is_in_pytest.then_some("pytest_pyfunc_call:1");
        let frames = stack.split(' ').chain(harness).map(|frame| match frame.split_once(':') {
            Some((function, line)) => {
                let is_harness = function.starts_with("pytest_");
                let file = if is_harness {
                    "/site-packages/_pytest/python.py"
                } else {
                    "/project/suite.py"
                };
                let code = CodeId(id(function));
                self.record(Record::Code {
                    id: code,
                    file: file.into(),
                    function: function.into(),
                });
                Frame::Python { code, line: line.parse().expect("a line number") }
            }
            None => {
                let module = ModuleId(id(frame));
                self.record(Record::Module {
                    id: module,
                    path: frame.into(),
                    build_id: Vec::new(),
                });
                Frame::Native { module, address: 0x10 }
            }
        });
        let (frames, stack) = (frames.collect(), StackId(id(stack)));
        self.record(Record::Stack { id: stack, frames });
        Origin { thread: self.pid, stack }
    }

    /// Takes memory from the driver, and gives its address.
    pub fn allocate(&mut self, stack: &str, bytes: u64) -> u64 {
        let (address, origin) = (self.next_address, self.origin(stack));
        self.next_address += bytes;
        let (key, kind) = (Key::Pointer(address), Kind::Plain);
        self.memory(Memory::Allocate {
            key,
            bytes,
            kind,
            place: GPU,
            context: None,
            pool: None,
            origin,
        });
        address
    }

    pub fn free(&mut self, address: u64) {
        self.memory(Memory::Release { key: Key::Pointer(address) });
    }

    /// PyTorch takes a segment for its cache.
    pub fn segment(&mut self, bytes: u64) -> u64 {
        self.allocate("/libc10_cuda.so", bytes)
    }

    /// A tensor within a segment.
    pub fn tensor(&mut self, stack: &str, address: u64, bytes: u64) {
        let origin = self.origin(&format!("/libc10_cuda.so {stack}"));
        self.memory(Memory::Tensor { address, bytes, device: Ordinal(0), origin });
    }

    pub fn context(&mut self, stack: &str) {
        let origin = self.origin(stack);
        self.memory(Memory::Context { handle: 1, device: Ordinal(0), primary: true, origin });
    }

    /// The driver refuses that much, with so much free.
    pub fn refuse(&mut self, stack: &str, bytes: u64, free: u64) {
        let (call, result, origin) = ("cuMemAlloc".into(), OUT_OF_MEMORY, self.origin(stack));
        self.memory(Memory::Failed { call, result, bytes, free: Some(free), place: GPU, origin });
    }

    /// Runs a test as pytest does, with `body` as its call.
    pub fn test<T>(&mut self, name: &str, body: impl FnOnce(&mut Self) -> T) -> T {
        self.census();
        self.record(Record::Boundary(Boundary::Setup { test: name.into() }));
        self.record(Record::Boundary(Boundary::Call));
        self.is_in_pytest = true;
        let result = body(self);
        self.is_in_pytest = false;
        self.record(Record::Boundary(Boundary::Teardown { failed: false }));
        self.record(Record::Boundary(Boundary::TestEnd));
        self.census();
        result
    }

    /// Ends the session.
    pub fn end(&mut self) -> &Self {
        self.census();
        self.record(Record::Boundary(Boundary::SessionEnd));
        self
    }

    pub fn report(&self) -> Report {
        let mut builder = Builder::new(&self.analysis, &[]);
        builder.symbols = Symbols::new(Resolved::default()).into();
        builder.report(None)
    }

    /// Each finding's kind, reason and words.
    pub fn findings(&self) -> String {
        let mut text = String::new();
        for found in self.report().findings {
            let fails = if found.fails { "FAILS " } else { "" };
            _ = writeln!(
                text,
                "{fails}{} ({}): {}",
                found.kind.name(),
                found.reason,
                found.message
            );
            found.details.iter().for_each(|line| _ = writeln!(text, "    {line}"));
        }
        text
    }
}

/// Settings for a property test that tries the same cases each time.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
