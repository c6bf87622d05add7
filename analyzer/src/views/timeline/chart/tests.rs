use std::collections::HashMap;

use super::*;

const TRACKS: usize = 4;
type State = [u64; TRACKS];

fn chart() -> Chart {
    let mut chart = Chart::default();
    (0..TRACKS).for_each(|_| _ = chart.add_track());
    chart
}

fn states(chart: &Chart) -> Vec<(Time, State)> {
    let (changes, mut state) = (chart.changes(), State::default());
    let instants = changes.chunk_by(|one, next| one.time == next.time).map(|instant| {
        instant.iter().for_each(|change| state[change.track] = change.bytes.0);
        (instant[0].time, state)
    });
    instants.collect()
}

#[test]
fn a_long_run_keeps_its_spikes_its_pins_and_only_states_that_were() {
    let (mut chart, mut random) = (chart(), fastrand::Rng::with_seed(8));
    let (mut state, mut truth, mut wanted) = (State::default(), HashMap::new(), Vec::new());
    for step in 1..400_000u64 {
        let (time, is_spike) = (Time(step * 5000), step % 20_011 == 0);
        let track = if step % 20_011 < 2 { 0 } else { random.usize(..TRACKS) };
        state[track] = if is_spike { 1 << 40 } else { random.u64(..1 << 20) };
        chart.set(time, track, Bytes(state[track]));
        truth.insert(time, state);
        if step % 33_333 == 0 {
            chart.pin();
        }
        if is_spike || step % 33_333 == 0 {
            wanted.push((time, state));
        }
        assert!(chart.changes.len() <= MAX_CHANGES + 3 * TRACKS);
    }
    let kept = states(&chart);
    assert!(chart.resolution_nanos() > 50_000, "it was never thinned");
    assert!(kept.iter().all(|(time, state)| truth[time] == *state));
    assert!(wanted.iter().all(|instant| kept.contains(instant)));
    assert_eq!(kept.last().unwrap().1, state);
}

#[test]
fn a_peak_within_one_time_is_kept_and_a_resize_makes_no_dip() {
    let mut chart = chart();
    chart.step(Time(10_000), 0, Bytes(7), true);
    chart.step(Time(20_000), 0, Bytes(7), false);
    chart.step(Time(20_000), 0, Bytes(8), true);
    chart.step(Time(30_000), 1, Bytes(90), true);
    chart.step(Time(30_000), 1, Bytes(90), false);
    let sums = states(&chart).into_iter().map(|(time, state)| (time.0, state.iter().sum::<u64>()));
    assert_eq!(sums.collect::<Vec<_>>(), [(10_000, 7), (20_000, 8), (30_000, 98), (30_001, 8)]);
}
