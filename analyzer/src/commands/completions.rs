use anyhow::Result;
use clap::{Arg, Command, CommandFactory};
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
    let mut script = String::from_utf8(script)?;
    if arguments.shell == Shell::Fish {
        script.extend(offered.get_subcommands().filter_map(fish_positionals));
    }
    emit(&script, None).map(|()| 0)
}

/// The generator for fish offers the values of flags only.
fn fish_positionals(command: &Command) -> Option<String> {
    let values = command.get_positionals().flat_map(Arg::get_possible_values);
    let values: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
    let condition = format!("__fish_gputrace_using_subcommand {}", command.get_name());
    let line = format!("complete -c gputrace -n '{condition}' -f -a '{}'\n", values.join(" "));
    (!values.is_empty()).then_some(line)
}
