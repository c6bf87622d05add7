use std::ffi::{CString, OsString, c_char};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;

use super::run::could_not_start;
use crate::run::{Mark, Speaker};

type RecordMark = unsafe extern "C" fn(*const c_char) -> u64;

/// Mark a test's boundaries from a script. In a run that is not traced, it only runs COMMAND
#[derive(clap::Args)]
pub struct Arguments {
    /// Begin this test, and end the calling shell's last one
    #[arg(required_unless_present = "end")]
    name: Option<String>,
    /// End the calling shell's test
    #[arg(long, conflicts_with_all = ["name", "command"])]
    end: bool,
    /// Run this as the test, in a process of its own
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let speaker = if arguments.command.is_empty() { Speaker::Parent } else { Speaker::Lifetime };
    let mark = arguments.name.map_or(Mark::End { speaker, raised: false }, |name| Mark::Begin {
        name,
        speaker,
        checked: true,
    });
    let text = CString::new(serde_json::to_string(&mark)?)?;
    // SAFETY: if the library is preloaded, it has this function with this signature.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"gputrace_mark".as_ptr());
        std::mem::transmute::<*mut libc::c_void, Option<RecordMark>>(found)
            .map(|record| record(text.as_ptr()));
    }
    Ok(match arguments.command.split_first() {
        Some((program, rest)) => could_not_start(program, &Command::new(program).args(rest).exec()),
        None => 0,
    })
}
