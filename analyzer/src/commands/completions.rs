use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::{Shell, generate};

use super::emit;

/// Print the script that makes a shell complete gputrace's commands and flags
#[derive(clap::Args)]
pub struct Arguments {
    shell: Shell,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let all = super::Arguments::command();
    // The generators would offer hidden commands too.
    let visible = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut offered =
        Command::new("gputrace").version(env!("CARGO_PKG_VERSION")).subcommands(visible);
    let mut script = Vec::new();
    generate(arguments.shell, &mut offered, "gputrace", &mut script);
    emit(&String::from_utf8(script)?, None).map(|()| 0)
}
