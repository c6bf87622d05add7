use anyhow::{Result, bail};

#[derive(clap::Args)]
pub struct Arguments {}

pub fn main(_: Arguments) -> Result<u8> {
    bail!("`pack` is not built yet")
}
