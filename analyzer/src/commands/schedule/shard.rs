//! Which of the collected tests, which come as JSON on standard input, belong to one shard.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::schedule::{Plan, shards};

#[derive(clap::Args)]
pub struct ShardArguments {
    plan: PathBuf,
    /// I/N
    shard: String,
}

pub fn shard(ShardArguments { plan, shard }: ShardArguments) -> Result<Value> {
    let numbers = shard.split_once('/').and_then(|(number, count)| {
        number.trim().parse::<usize>().ok().zip(count.trim().parse::<usize>().ok())
    });
    let (number, count) =
        numbers.filter(|(number, count)| (1..=*count).contains(number)).with_context(|| {
            format!("--gputrace-shard takes I/N with I from 1 to N, such as 2/4, and not {shard:?}")
        })?;
    let (plan, ids) =
        (Plan::read(&plan)?, serde_json::from_reader::<_, Vec<_>>(std::io::stdin().lock())?);
    let all = shards(&plan, &ids, count).into_iter().enumerate();
    Ok(json!({"tests": Vec::from_iter(all.filter(|(_, its)| its + 1 == number).map(|it| it.0))}))
}
