use anyhow::{Result, bail};

#[derive(clap::Args)]
pub struct Arguments {}

pub fn main(_: Arguments) -> Result<u8> {
    bail!("`schema` is not built yet")
}
