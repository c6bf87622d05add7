//! What this crate's property tests share.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Every length is as likely as another.
pub fn number() -> impl Strategy<Value = u64> {
    (any::<u64>(), 0..64).prop_map(|(value, shift)| value >> shift)
}

/// Settings that try the same cases each time.
pub fn seeded() -> ProptestConfig {
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(1), None);
    ProptestConfig { rng_seed, failure_persistence, ..ProptestConfig::default() }
}
