//! What `gputrace plan` prints, and the lines that sum up a scheduled run.

use std::path::Path;

use crate::report::schedule::{Schedule, ScheduledTest, Why};
use crate::schedule::{Need, Outlook};
use crate::text::plain;
use crate::units::{Bytes, count};

/// A list in the summary has at most this many tests.
pub const LISTED: usize = 5;

fn duration(seconds: f64) -> String {
    match seconds {
        ..99.95 => format!("{seconds:.1} s"),
        ..5997.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

fn list(lines: &mut Vec<String>, title: String, items: Vec<String>, most: usize) {
    if !items.is_empty() {
        lines.push(title);
        lines.extend(items.iter().take(most).map(|item| format!("  {}", plain(item))));
        lines.extend((items.len() > most).then(|| format!("  and {} more", items.len() - most)));
    }
}

fn needs(needs: &[Need]) -> Vec<String> {
    let line = |need: &Need| match need.cards {
        ..2 => format!("{:>10}  {}", need.bytes, need.id),
        cards => format!("{:>10}  {} (on {cards} GPUs)", need.bytes, need.id),
    };
    needs.iter().map(line).collect()
}

/// `2 x 24.00 GiB + 80.00 GiB`.
fn cards(sizes: &[Bytes]) -> String {
    let groups = sizes.chunk_by(|a, b| a == b).map(|same| format!("{} x {}", same.len(), same[0]));
    Vec::from_iter(groups).join(" + ")
}

pub fn outlook(outlook: &Outlook, file: Option<&Path>) -> String {
    let Outlook { tests, gpu_tests, smallest_card_bytes: smallest, .. } = outlook;
    let mut lines = vec![format!(
        "The plan has {}, {gpu_tests} with GPU memory. One at a time they take {}.",
        count(*tests, "test"),
        duration(outlook.serial_seconds)
    )];
    let title =
        format!("\nThe smallest GPU that fits the suite has {smallest}. These tests decide that:");
    list(&mut lines, title, needs(&outlook.deciding_tests), LISTED);
    let title =
        "\nThese size themselves from the free memory, so each runs alone on its GPU. They took:";
    list(&mut lines, title.to_owned(), needs(&outlook.self_sizing_tests), LISTED);
    if outlook.cards_needed > 1 {
        lines.push(format!("\nThe suite uses up to {} GPUs at once.", outlook.cards_needed));
    }
    let Some(expected) = &outlook.expected else {
        lines.push("\nFor the expected time, name the GPUs, as in --cards 2x24GiB.".to_owned());
        return lines.join("\n") + "\n";
    };
    let (cards, forecast) = (cards(&expected.cards), expected.forecast);
    let title = format!("\nThese do not fit {cards}, and would fail at once:");
    list(&mut lines, title, needs(&expected.too_large_tests), LISTED);
    lines.push(format!(
        "\nOn {cards} with {}, expect {}, if tests do not slow each other down:",
        count(forecast.workers, "worker"),
        duration(forecast.seconds)
    ));
    let file = file.map_or("FILE".to_owned(), |path| plain(&path.to_string_lossy()));
    lines.push(format!("  pytest -n {} --gputrace-schedule={file}", forecast.workers));
    lines.join("\n") + "\n"
}

/// Each list has at most `most` tests.
pub fn schedule(schedule: &Schedule, most: usize) -> Vec<String> {
    let Schedule { workers, seconds, serial_seconds, tests, .. } = schedule;
    let saving = match serial_seconds - seconds {
        saved @ 0.05.. => format!(
            "which saved {} of the {} that they take one at a time",
            duration(saved),
            duration(*serial_seconds)
        ),
        _ => "which saved no time".to_owned(),
    };
    let ids = std::collections::BTreeSet::from_iter(tests.iter().map(|test| &test.id));
    let mut lines = vec![format!(
        "schedule: {} ran {} in {}, {saving}",
        count(*workers, "worker"),
        count(ids.len(), "test"),
        duration(*seconds)
    )];
    let mut outgrown =
        Vec::from_iter(tests.iter().filter_map(|test| Some((test, test.outgrown()?))));
    outgrown.sort_by_key(|(test, card)| (&test.id, std::cmp::Reverse(card.needed_bytes)));
    outgrown.dedup_by_key(|(test, _)| &test.id);
    outgrown.sort_by_key(|(_, card)| {
        std::cmp::Reverse(card.needed_bytes - card.planned_bytes.unwrap_or_default())
    });
    let outgrown = Vec::from_iter(outgrown.into_iter().map(|(test, card)| {
        let planned = card.planned_bytes.unwrap_or_default();
        format!("{} needed {}, and the plan says {planned}", test.id, card.needed_bytes)
    }));
    let with = |why| tests.iter().filter(move |test| test.why == Some(why));
    let unknown = Vec::from_iter(
        with(Why::Unknown).filter(|test| test.is_unknown()).map(|test| test.id.clone()),
    );
    let is_stale = !(outgrown.is_empty() && unknown.is_empty());
    let starved = tests.iter().filter(|test| test.was_starved).map(starvation).collect();
    let forced = with(Why::NoRoom).map(|test| test.id.clone()).collect();
    for (title, items) in [
        ("outgrew the plan:", outgrown),
        ("ran out of memory beside other workers, and ran again alone:", starved),
        (
            "found too little room beside leaks or processes outside the run, and ran last and alone:",
            forced,
        ),
        ("not in the plan, so each ran alone on its GPU:", unknown),
    ] {
        list(&mut lines, title.to_owned(), items, most);
    }
    lines.extend(is_stale.then(|| {
        "to bring the plan up to date from this run: gputrace plan FILE RUN -o FILE".to_owned()
    }));
    lines
}

fn starvation(test: &ScheduledTest) -> String {
    match &test.starved_by[..] {
        [] => format!("{}, because of the memory that idle workers held", test.id),
        others => format!("{}, beside {}", test.id, others.join(" and ")),
    }
}
