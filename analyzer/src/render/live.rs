//! Who holds memory now, and what was ended, for a terminal.

use super::{place, plain};
use crate::live::reap::{Outcome, Reaping};
use crate::live::{CardRow, ProcessRow, Role, View};
use crate::units::{Bytes, count};

pub const COLUMNS: [&str; 6] = ["PID", "PROCESS", "GPU", "TRACED", "BY NVML", "WHOSE"];

pub fn card(card: &CardRow) -> String {
    let CardRow { index, name, total_bytes: total, traced_bytes: traced, .. } = card;
    let figures = match card.used_bytes.zip(card.free_bytes) {
        Some((used, free)) => format!("{used} used, {free} free of {total}; this run has {traced}"),
        None if *total == Bytes::ZERO => format!("this run has {traced}"),
        None => format!("this run has {traced} of {total}"),
    };
    plain(&format!("GPU {index}  {name}: {figures}"))
}

pub fn whose(row: &ProcessRow) -> String {
    let role = match row.role {
        Role::Parent | Role::Working => None,
        Role::Leftover => Some("LEFTOVER"),
        Role::Untraced => Some("this run's, but not traced"),
        Role::Foreign => Some("FOREIGN: not part of this run"),
        Role::Unmatched => Some("unmatched: a pid of another namespace"),
    };
    let parts = [
        role.map(Into::into),
        row.running.as_ref().map(|test| format!("running {test}")),
        row.started_by.as_ref().map(|starter| format!("started by {starter}")),
        row.kept_for.map(|pid| format!("keeps the memory of the ended pid {pid}")),
        row.is_orphan.then(|| "its parent is gone".to_owned()),
    ];
    plain(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

/// One line for each process and card.
pub fn rows(view: &View) -> Vec<[String; 6]> {
    let size = |bytes: Option<Bytes>| bytes.map_or("-".to_owned(), |bytes| bytes.to_string());
    let mut lines = Vec::new();
    for row in &view.processes {
        let branch =
            if row.depth == 0 { String::new() } else { "  ".repeat(row.depth - 1) + "`- " };
        let mut first = [row.pid.to_string(), branch + &plain(&row.name), whose(row)];
        let cards =
            view.devices.iter().filter_map(|card| Some((card, row.devices.get(&card.uuid)?)));
        let mut shares: Vec<_> = cards
            .map(|(card, share)| {
                [card.index.to_string(), size(share.traced_bytes), size(share.card_bytes)]
            })
            .collect();
        shares.extend(shares.is_empty().then(Default::default));
        for [index, traced, on_card] in shares {
            let [pid, name, whose] = std::mem::take(&mut first);
            lines.push([pid, name, index, traced, on_card, whose]);
        }
    }
    lines
}

/// Two lines for each growing place, and whether it fails.
pub fn growth(view: &View) -> impl Iterator<Item = (String, bool)> {
    view.growth.iter().flat_map(|row| {
        let label = if row.fails { "GROWTH" } else { "growth" };
        let at = row.distinct_site.as_ref().map(|site| format!(", allocated at {}", place(site)));
        let rate = Bytes((row.bytes_per_second * 60.0) as u64);
        let lines = [
            format!("{label}  {}", row.message),
            format!("        {rate} a minute in pid {}{}", row.pid, at.unwrap_or_default()),
        ];
        lines.map(|line| (plain(&line), row.fails))
    })
}

pub fn tree(view: &View) -> String {
    let mut lines: Vec<_> = view.devices.iter().map(card).collect();
    lines.extend((!lines.is_empty()).then(String::new));
    let rows = rows(view);
    let width = rows.iter().map(|row| row[1].chars().count()).max().unwrap_or(0).max(7);
    if rows.is_empty() {
        lines.push("No process holds GPU memory.".to_owned());
    } else {
        for [pid, name, index, traced, on_card, whose] in
            [COLUMNS.map(Into::into)].into_iter().chain(rows)
        {
            let line =
                format!("{pid:>7}  {name:width$}  {index:>3} {traced:>11} {on_card:>11}  {whose}");
            lines.push(line.trim_end().to_owned());
        }
    }
    lines.extend((!view.growth.is_empty()).then(String::new));
    lines.extend(growth(view).map(|(line, _)| line));
    lines.extend(view.simulated.then(|| "(on the simulated driver)".to_owned()));
    lines.extend(view.notes.iter().map(|note| plain(&format!("note: {note}"))));
    lines.join("\n") + "\n"
}

/// `pid 7 (engine) holds 2.00 GiB on GPU 0, started by ...`
pub fn holder(view: &View, row: &ProcessRow) -> String {
    let shares = row.devices.iter().map(|(uuid, share)| {
        let bytes = share.bytes().map_or("an unknown amount".to_owned(), |bytes| bytes.to_string());
        format!("{bytes} on {}", view.label(uuid))
    });
    let (shares, whose) = (shares.collect::<Vec<_>>().join(" and "), whose(row));
    let comma = if whose.is_empty() { "" } else { ", " };
    plain(&format!("pid {} ({}) holds {shares}{comma}{whose}", row.pid, row.name))
}

pub fn reaping(reaping: &Reaping) -> String {
    let mut lines = Vec::new();
    for target in &reaping.processes {
        let outcome = match target.outcome {
            Outcome::Listed => "",
            Outcome::Terminated => ": ended by SIGTERM",
            Outcome::Killed => ": outlasted SIGTERM, ended by SIGKILL",
            Outcome::Gone => ": had ended by itself",
            Outcome::Unproven => ": left alone, since it cannot be proven to be this run's",
            Outcome::Denied => ": another user's, so it could not be signalled",
            Outcome::Stuck => ": still there after SIGKILL, as when it hangs in the driver",
        };
        let starter =
            target.started_by.as_ref().map(|by| format!(", started by {by}")).unwrap_or_default();
        lines.push(plain(&format!(
            "pid {} ({}), {}{starter}{outcome}",
            target.pid, target.name, target.bytes
        )));
    }
    lines.extend(reaping.spared.iter().map(|row| {
        let why = if row.role == Role::Untraced { "not traced" } else { "still in use" };
        let ProcessRow { pid, name, .. } = row;
        plain(&format!("pid {pid} ({name}), {}: left alone, since it is {why}", row.bytes()))
    }));
    let sum = |is_meant: fn(Outcome) -> bool| {
        let meant = reaping.processes.iter().filter(|target| is_meant(target.outcome));
        (meant.clone().count(), meant.map(|target| target.bytes).sum::<Bytes>())
    };
    lines.push(match (sum(|outcome| outcome == Outcome::Listed), sum(Outcome::is_ended)) {
        _ if lines.is_empty() => "This run has left no process on the GPU.".to_owned(),
        ((0, _), (0, _)) => "Nothing was ended.".to_owned(),
        ((0, _), (ended, bytes)) => {
            let memory = match reaping.memory_is_back {
                Some(true) => "is back",
                Some(false) => "is NOT back on the GPU yet",
                None => "should be back; NVML could not confirm it",
            };
            format!("Ended {}; {bytes} {memory}.", count(ended, "process"))
        }
        ((listed, bytes), _) => {
            format!(
                "{} with {bytes}; `gputrace reap --yes` ends exactly these.",
                count(listed, "leftover process")
            )
        }
    });
    lines.join("\n") + "\n"
}
