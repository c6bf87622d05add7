//! The `GPUTRACE_SIM_*` variables.

use crate::machine::MAX_CARDS;
use std::env;
use std::path::PathBuf;

/// The newest API that the simulator implements.
pub const API_VERSION: i32 = 13050;

/// The capacity of each card. No variable means no card.
pub fn capacities() -> Result<Vec<u64>, String> {
    parse_capacities(&env::var("GPUTRACE_SIM_CARDS").unwrap_or_default())
}

fn parse_capacities(list: &str) -> Result<Vec<u64>, String> {
    let entries = list.split_terminator(',');
    match entries.map(|entry| entry.trim().parse()).collect::<Result<Vec<u64>, _>>() {
        Ok(cards) if cards.len() <= MAX_CARDS && !cards.contains(&0) => Ok(cards),
        _ => Err(format!(
            "GPUTRACE_SIM_CARDS is {list:?}; set it to at most {MAX_CARDS} sizes in bytes, separated by commas"
        )),
    }
}

pub fn folder() -> Result<PathBuf, String> {
    let folder = env::var_os("GPUTRACE_SIM_DIR").unwrap_or_default();
    std::fs::canonicalize(&folder).map_err(|error| {
        format!("GPUTRACE_SIM_DIR is {folder:?}: {error}; set it to an existing folder")
    })
}

pub fn context_bytes(capacity: u64) -> u64 {
    number("GPUTRACE_SIM_CONTEXT_BYTES").unwrap_or((512 << 20).min(capacity / 16))
}

pub fn driver_version() -> i32 {
    number("GPUTRACE_SIM_DRIVER_VERSION").unwrap_or(API_VERSION)
}

/// Whether a scalar that is copied from a card to the host reads as zero.
pub fn zeroes_scalars() -> bool {
    number("GPUTRACE_SIM_ZERO_SCALARS") == Some(1)
}

pub fn slots_file() -> Option<PathBuf> {
    env::var_os("GPUTRACE_SIM_SLOTS").map(PathBuf::from)
}

/// The call that has a signature from a release after [`API_VERSION`].
pub fn newer_call() -> Option<String> {
    env::var("GPUTRACE_SIM_NEWER").ok()
}

fn number<T: std::str::FromStr>(variable: &str) -> Option<T> {
    env::var(variable).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacities_are_positive_byte_counts() {
        assert_eq!(parse_capacities("10, 20"), Ok(vec![10, 20]));
        assert_eq!(parse_capacities(""), Ok(vec![]));
        for bad in ["80GiB", "0", "1,,2", &"1,".repeat(17)] {
            assert!(parse_capacities(bad).unwrap_err().contains(bad));
        }
    }
}
