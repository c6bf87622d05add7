//! What keeps a process's memory, for a terminal.

use super::{place, text};
use crate::report::{Why, places};
use crate::text::plain;
use crate::units::{Bytes, count};

const SHOWN: usize = 15;
const CALLERS: usize = 3;

pub fn render(why: &Why) -> String {
    let mut lines = vec![format!("pid {} ({})", why.pid, why.name)];
    for kept in why.kept_by.iter().take(SHOWN) {
        let label = why.labels.iter().find(|(uuid, _)| Some(uuid) == kept.device.as_ref());
        let device = label.map_or("the host", |(_, label)| label);
        lines.push(format!("{:>12} on {device}, {}", kept.bytes, kept.text));
        let site = kept.origin.distinct_site.iter();
        lines.extend(site.map(|site| format!("{:12} allocated at {}", "", place(site))));
    }
    match why.kept_by.get(SHOWN..) {
        Some(rest @ [_, ..]) => {
            let bytes: Bytes = rest.iter().map(|kept| kept.bytes).sum();
            lines.push(format!("{bytes:>12} in {}", count(rest.len(), "more holder")));
        }
        _ if why.kept_by.is_empty() && why.is_complete => {
            lines.push("The process has no tensor and no allocation.".to_owned())
        }
        _ => {}
    }
    if !why.is_complete {
        lines.push("The search stopped early, so some holders are missing.".to_owned());
    }
    for entry in places::of(&why.growth, |_| true) {
        lines.push(String::new());
        lines.extend(text::entry(&entry, &why.growth, CALLERS));
    }
    lines.iter().map(|line| plain(line) + "\n").collect()
}
