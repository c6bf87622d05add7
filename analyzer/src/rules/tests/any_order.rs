//! Records in orders that no program would write.

use gputrace_format::*;
use proptest::prelude::*;

use crate::scenario::{RUNNER, Scenario, seeded};

const PIDS: std::ops::Range<u32> = RUNNER..RUNNER + 3;
/// `#` stands for a small number.
const MARKS: [&str; 6] = [
    r##"{"mark": "enter", "name": "f", "scope": "module", "key": "#"}"##,
    r##"{"mark": "fixture_end", "key": "#"}"##,
    r##"{"mark": "keep", "key": "#", "numbers": [0, 2, 8]}"##,
    r#"{"mark": "begin", "name": "s", "speaker": "process", "checked": false}"#,
    r#"{"mark": "end", "speaker": "process", "raised": false}"#,
    r#"{"mark": "count", "pool": "p", "device": 0, "bytes": #}"#,
];

/// The numbers are few, so that records often name the same things.
fn any_record() -> impl Strategy<Value = Record> {
    (0..4u64, 0..4u64, any::<prop::sample::Index>()).prop_map(|(a, b, choice)| {
        let (address, bytes, origin, device) = (a * 8, b * 8, Origin::default(), Ordinal(0));
        let key = if b % 2 == 0 { Key::Handle(a) } else { Key::Pointer(address) };
        let (place, pool) = (Location::Device(device), PoolId::Handle(b));
        let allocate = |kind, bytes| Memory::Allocate {
            key,
            bytes,
            kind,
            place,
            context: Some(b),
            pool: Some(pool),
            origin,
        };
        let binding = Binding { holder: key, offset: 0, bytes: 8 };
        let memory = [
            allocate(Kind::Vmm, bytes),
            allocate(Kind::Vmm, 8),
            allocate(Kind::Plain, bytes),
            Memory::Release { key },
            Memory::Map { address, bytes, handle: b },
            Memory::Unmap { address, bytes },
            Memory::Export { target: Target::Handle(a), token: b, descriptor: Some(3) },
            Memory::Import { key, token: Some(a), context: None, origin },
            Memory::Bind { binding, target: Target::Handle(b) },
            Memory::Unbind { binding, device: None },
            Memory::Reserve { pool, place, bytes: a.checked_sub(1).map(|size| size * 16) },
            Memory::PrimaryContextEnd { device },
            Memory::Tensor { address, bytes, device, origin },
            Memory::TensorEnd { address },
        ];
        let boundaries = [Boundary::Setup { test: "again".into() }, Boundary::SessionEnd];
        let marks = MARKS.map(|text| Record::Mark(text.replace('#', &a.to_string())));
        let all = [&memory.map(Record::Memory)[..], &boundaries.map(Record::Boundary), &marks];
        choice.get(&all.concat()).clone()
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_order_of_records_panics_or_leaves_memory_with_the_dead(
        records in prop::collection::vec((PIDS, any_record()), 0..200),
    ) {
        let mut run = Scenario::new();
        PIDS.skip(1).for_each(|pid| run.start(pid, Some(pid - 1), Domain(0)));
        for (pid, record) in records {
            run.by(pid, |run| run.record(record));
        }
        run.report();
        PIDS.for_each(|pid| run.exit(pid));
        let blocks = &run.analysis.ledger.blocks;
        prop_assert_eq!(blocks.card(0.into()).held.0, 0);
        prop_assert_eq!(blocks.live().count(), 0);
    }
}
