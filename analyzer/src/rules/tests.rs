//! The ledger and the rules on made-up records, with no process.

use gputrace_format::*;

use super::{Policies, Reason, judge_run};
use crate::ledger::{Event, Ledger};

const RUNNER: u32 = 1;
const ENGINE: u32 = 2;
const SECOND: u64 = 1_000_000_000;

fn key(pid: u32) -> ProcessKey {
    ProcessKey { pid, start_ticks: u64::from(pid) * 100 }
}

fn start(pid: u32, domain: u32) -> Record {
    let ancestors = (1..pid)
        .rev()
        .map(|pid| Ancestor { key: key(pid), name: String::new(), arguments: Vec::new() })
        .collect();
    let (key, born) = (key(pid), Time(u64::from(pid) * SECOND));
    Record::Start(Box::new(Start {
        key,
        domain: Domain(domain),
        born,
        ancestors,
        ..Start::default()
    }))
}

fn allocate(address: u64, bytes: u64) -> Record {
    let (key, place, origin) =
        (Key::Pointer(address), Place::Device(Ordinal(0)), Origin::default());
    Record::Memory(Memory::Allocate {
        key,
        bytes,
        kind: Kind::Plain,
        place,
        context: None,
        pool: None,
        origin,
    })
}

fn setup(test: &str) -> Record {
    Record::Boundary(Boundary::Setup { test: test.to_owned() })
}

fn census(second: u64, alive: &[u32]) -> (u64, u32, Record) {
    let alive = alive.iter().map(|pid| Living { key: key(*pid), parent: pid - 1 }).collect();
    (
        second,
        RUNNER,
        Record::Census(Census { began: Time(second * SECOND), alive, heirs: Vec::new() }),
    )
}

fn apply(ledger: &mut Ledger, (second, pid, record): (u64, u32, Record)) {
    ledger.apply(Event::Record((pid as usize).into(), Time(second * SECOND), record));
}

/// The reasons for a test that leaves an engine at second 5, given what happens after that.
fn reasons(domain: u32, later: Vec<(u64, u32, Record)>) -> Vec<Reason> {
    let mut ledger = Ledger::default();
    let story = [
        (1, RUNNER, start(RUNNER, 0)),
        (1, RUNNER, setup("leaves")),
        (1, RUNNER, Record::Boundary(Boundary::Call)),
        (2, ENGINE, start(ENGINE, domain)),
        (3, ENGINE, allocate(8, 2 << 30)),
        (5, RUNNER, setup("next")),
    ];
    story.into_iter().chain(later).for_each(|event| apply(&mut ledger, event));
    let findings = judge_run(&ledger, &Policies::default()).into_iter();
    findings.filter(|finding| finding.bytes.0 > 0).map(|finding| finding.reason).collect()
}

#[test]
fn only_a_sighting_after_the_wait_makes_a_leak() {
    assert_eq!(reasons(0, vec![census(14, &[ENGINE])]), [Reason::Undecided]);
    assert_eq!(reasons(0, vec![census(14, &[ENGINE]), census(60, &[])]), [Reason::Late]);
    assert_eq!(reasons(0, vec![census(15, &[ENGINE]), census(16, &[])]), [Reason::Leak]);
}

#[test]
fn silence_from_another_namespace_proves_nothing() {
    let end = || vec![(6, RUNNER, Record::Boundary(Boundary::SessionEnd))];
    assert_eq!(reasons(0, end()), [Reason::Leak]);
    assert_eq!(reasons(9, end()), [Reason::Undecided]);
}

#[test]
fn no_order_of_records_panics_or_leaves_memory_with_the_dead() {
    for seed in 0..300 {
        let (mut chance, mut ledger) = (fastrand::Rng::with_seed(seed), Ledger::default());
        (1..4).for_each(|pid| apply(&mut ledger, (1, pid, start(pid, 0))));
        for second in 2..200 {
            apply(&mut ledger, (second, chance.u32(1..4), any_record(&mut chance)));
        }
        judge_run(&ledger, &Policies::default());
        (1..4).for_each(|pid| apply(&mut ledger, (200, pid, Record::Exit)));
        assert!(ledger.devices.values().all(|device| device.held.0 == 0), "seed {seed}");
    }
}

fn any_record(chance: &mut fastrand::Rng) -> Record {
    let [a, b] = [(); 2].map(|()| chance.u64(0..4));
    let (address, bytes, origin, device) = (a * 8, b * 8, Origin::default(), Ordinal(0));
    let (key, place) =
        (if b % 2 == 0 { Key::Handle(a) } else { Key::Pointer(address) }, Place::Device(device));
    let (binding, pool) = (Binding { holder: key, offset: 0, bytes: 8 }, PoolId::Handle(b));
    let mark = |text: &str| Record::Mark(text.replace('#', &a.to_string()));
    Record::Memory(match chance.u8(0..22) {
        0..3 => Memory::Allocate {
            key,
            bytes,
            kind: Kind::Vmm,
            place,
            context: Some(b),
            pool: Some(pool),
            origin,
        },
        3 | 4 => Memory::Release { key },
        5 => Memory::Map { address, bytes, handle: b },
        6 => Memory::Unmap { address, bytes },
        7 => Memory::Export { target: Target::Handle(a), token: b, descriptor: Some(3) },
        8 => Memory::Import { key, token: Some(a), context: None, origin },
        9 => Memory::Bind { binding, target: Target::Handle(b) },
        10 => Memory::Reserve { pool, place, bytes: a.checked_sub(1).map(|size| size * 16) },
        11 => Memory::PrimaryContextEnd { device },
        12 => Memory::Tensor { address, bytes, device, origin },
        13 => Memory::TensorEnd { address },
        14 => return setup("again"),
        15 => return Record::Boundary(Boundary::SessionEnd),
        16 => return mark(r##"{"mark": "enter", "name": "f", "scope": "module", "key": "#"}"##),
        17 => return mark(r##"{"mark": "fixture_end", "key": "#"}"##),
        18 => return mark(r##"{"mark": "keep", "key": "#", "numbers": [0, 2, 8]}"##),
        19 => {
            return mark(
                r#"{"mark": "begin", "name": "s", "speaker": "process", "checked": false}"#,
            );
        }
        20 => return mark(r#"{"mark": "end", "speaker": "process", "raised": false}"#),
        _ => return mark(r#"{"mark": "count", "pool": "p", "device": 0, "bytes": #}"#),
    })
}
