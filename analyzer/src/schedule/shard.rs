//! Splits a suite over machines. Each machine works the split out for itself, so it depends only on the
//! plan and on the set of tests: not on their order, nor on the machine's cards.

use super::{Plan, Suite};

/// The shard of each of `ids`, from 0.
///
/// A machine's time is bound by its workers or by its memory. So the shards get equal seconds, and
/// also equal bytes times seconds.
pub fn shards(plan: &Plan, ids: &[String], count: usize) -> Vec<usize> {
    let mut sorted = Vec::from_iter(0..ids.len());
    sorted.sort_by_key(|at| &ids[*at]);
    let suite = Suite::new(plan, sorted.iter().map(|at| &ids[*at]), &[]);
    let needs = Vec::from_iter(suite.tests.iter().map(|test| Some(plan.need(test.entry?))));
    let whole_card = needs.iter().flatten().map(|need| need.largest()).max().unwrap_or_default();
    let load_of = |tests: &[usize]| {
        let area = |test: &usize| {
            let bytes = needs[*test].as_ref().map_or(whole_card, |need| need.sum());
            bytes.0 as f64 * suite.tests[*test].seconds
        };
        [suite.seconds_of(tests).iter().sum::<f64>(), tests.iter().map(area).sum()]
    };
    let all = load_of(&Vec::from_iter(0..ids.len())).map(|sum| sum.max(f64::MIN_POSITIVE));
    let longest = all[0] / count as f64 / 2.0;
    let pieces = suite.groups.iter().flat_map(|group| suite.pieces(group, longest));
    let mut pieces = Vec::from_iter(pieces.map(|tests| {
        let [seconds, area] = load_of(tests);
        (tests, [seconds / all[0], area / all[1]])
    }));
    pieces.sort_by(|(_, one), (_, other)| (other[0] + other[1]).total_cmp(&(one[0] + one[1])));
    let (mut loads, mut shards) = (vec![[0.0; 2]; count.min(pieces.len())], vec![0; ids.len()]);
    for (tests, [seconds, area]) in pieces {
        // The shard where the piece adds least to the sum of the loads' squares.
        let rise = |shard: &usize| loads[*shard][0] * seconds + loads[*shard][1] * area;
        let shard = (0..loads.len()).min_by(|a, b| rise(a).total_cmp(&rise(b))).unwrap_or(0);
        loads[shard] = [loads[shard][0] + seconds, loads[shard][1] + area];
        tests.iter().for_each(|test| shards[sorted[*test]] = shard);
    }
    shards
}
