//! The examples that `--help` ends with.

use clap::Command;

pub const OVERVIEW: &str = "\
Examples:
  gputrace doctor                    # does tracing work here?
  gputrace run -- python train.py    # trace any command
  pytest --gputrace-fail             # fail each test that leaves GPU memory behind
  gputrace report -o report.html     # the latest run, as a page

`gputrace COMMAND --help` has examples of each command.";

/// Each line is for a shell, and has a remark.
fn of(command: &str) -> &'static [(&'static str, &'static str)] {
    match command {
        "run" => &[
            ("gputrace run -- python train.py", "trace it, and all that it starts"),
            ("gputrace run --dir out/run -- ctest", "into a folder of your choice"),
            ("gputrace run --simulate 4x80GiB -- pytest", "with no GPU"),
        ],
        "report" => &[
            ("gputrace report", "the latest run, as text"),
            ("gputrace report -o report.html", "the ending chooses the format"),
            ("gputrace report --format json node-0 node-1", "several runs as one"),
        ],
        "check" => &[
            ("gputrace check", "judge the latest run"),
            ("gputrace check shards/*", "one verdict for a sharded job"),
        ],
        "explain" => &[
            ("gputrace explain outlived-scope", "what it means, an example and the fix"),
            ("gputrace explain oom", "the causes of an out-of-memory failure"),
            ("gputrace explain oom leak", "one of those causes"),
            ("gputrace explain", "list every reason"),
        ],
        "ps" => &[
            ("gputrace ps", "who holds the cards now"),
            ("gputrace ps --format json out/run", "with the tests of that run"),
            (
                "gputrace ps -o /var/lib/node_exporter/gputrace.prom --interval 15",
                "metrics for Prometheus",
            ),
        ],
        "top" => &[("gputrace top --interval 2", "in a second terminal, while tests run")],
        "why" => &[
            ("gputrace why 4711", "what keeps the memory of a server that creeps"),
            ("gputrace why --format json 4711", "with each holder's stack"),
        ],
        "wait" => &[
            ("gputrace wait", "until the latest run has let go"),
            ("gputrace wait --free 70GiB --timeout 300", "before a job that needs the card"),
        ],
        "reap" => &[
            ("gputrace reap", "only list what the latest run left"),
            ("gputrace reap --yes", "end those processes"),
        ],
        "doctor" => &[
            ("gputrace doctor", "this machine, and the python3 on the path"),
            ("gputrace doctor --python .venv/bin/python", "another interpreter"),
            ("gputrace doctor --simulate 80GiB", "with no GPU"),
        ],
        "baseline" => &[("gputrace baseline -o gputrace-baseline.json", "accept today's leaks")],
        "plan" => &[
            ("gputrace plan -o gputrace-plan.json", "from the latest run"),
            ("gputrace plan shards/* -o gputrace-plan.json", "from several runs"),
            ("gputrace plan gputrace-plan.json --cards 2x24GiB", "how long would it take there?"),
        ],
        "mark" => &[
            ("gputrace mark smoke -- ./smoke.sh", "one command as a test"),
            ("gputrace mark upgrade", "what this shell does next is a test"),
            ("gputrace mark --end", "up to here"),
        ],
        "lib" => &[("LD_PRELOAD=$(gputrace lib) pytest", "trace with the library alone")],
        "completions" => &[
            ("source <(gputrace completions bash)", "in ~/.bashrc"),
            ("source <(gputrace completions zsh)", "in ~/.zshrc, after compinit"),
            ("gputrace completions fish | source", "in ~/.config/fish/config.fish"),
        ],
        _ => &[],
    }
}

/// A command that has none here keeps its own.
pub fn attach(command: Command) -> Command {
    let examples = of(command.get_name());
    let Some(width) = examples.iter().map(|(line, _)| line.len()).max() else { return command };
    let lines = examples.iter().map(|(line, remark)| format!("\n  {line:width$}    # {remark}"));
    command.after_help(format!("Examples:{}", lines.collect::<String>()))
}
