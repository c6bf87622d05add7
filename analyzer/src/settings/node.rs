//! Which of a job's machines a process is on.

use std::collections::BTreeMap;

use gputrace_format::run_directory::NODE_VARIABLE;

/// Launchers' names for a node's number, from 0, and for how many there are.
const LAUNCHERS: [(&str, &str); 2] =
    [("GROUP_RANK", "GROUP_WORLD_SIZE"), ("SLURM_NODEID", "SLURM_STEP_NUM_NODES")];

/// Its number and how many there are, if those variables say.
pub fn of(variables: &BTreeMap<String, String>) -> Result<Option<(u32, u32)>, String> {
    let get = |name: &str| variables.get(name).map(String::as_str).filter(|text| !text.is_empty());
    let launched = || LAUNCHERS.iter().find_map(|(node, all)| numbers(get(node)?, get(all)?));
    Ok(get(NODE_VARIABLE).map(parse).transpose()?.or_else(launched))
}

pub fn parse(text: &str) -> Result<(u32, u32), String> {
    let found = text.split_once('/').and_then(|(node, all)| numbers(node, all));
    let wrong = || format!("{NODE_VARIABLE} is {text:?}, not a number and a count such as 2/4");
    found.filter(|(node, all)| node <= all && *all > 0).ok_or_else(wrong)
}

fn numbers(node: &str, all: &str) -> Option<(u32, u32)> {
    node.trim().parse().ok().zip(all.trim().parse().ok())
}
