//! Masks the secrets in command lines and in holders' paths. Records are masked as they are read
//! and as they are packed, so a folder and its packed file are judged alike. Masking twice changes
//! nothing more, and never makes a text longer.

#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use gputrace_format::{Observation, Record, Relation};
use regex::bytes::{Regex, RegexBuilder};

use super::Mark;

const MASK: &str = "***";
/// How the name of a secret ends. `--max-tokens` and `--tokenizer` are none.
const ENDINGS: &str =
    "token|key|pass|pwd|auth|authorization|cookie|sig|signature|credential|credentials";
/// What such a name may hold anywhere.
const WORDS: &str = "secret|passw|passphrase";
/// How the tokens of some issuers begin.
const PREFIXES: &str =
    "hf_|ghp_|gho_|ghu_|ghs_|ghr_|github_pat_|glpat-|sk-|nvapi-|xoxb-|xoxp-|pypi-|akia|aiza|eyj";

/// Compiling all would take longer than reading a small run, so each waits for a line that needs it.
struct Pattern {
    /// It can match only a line that has one of these, in either case.
    signs: String,
    /// Arguments are parted by NUL. The group that matches is the secret.
    text: String,
    compiled: OnceLock<Regex>,
}

static PATTERNS: LazyLock<[Pattern; 12]> = LazyLock::new(|| {
    let (names, name) =
        (format!("{ENDINGS}|{WORDS}"), format!(r"(?:{ENDINGS}|(?:{WORDS})[\w.-]*)"));
    let value =
        r#"(?:\\"([^"\x00]*[^"\\\x00])|"([^"\x00]+)|'([^'\x00]+)|([^\s\x00"'-][^\s\x00]*))"#;
    let assigned =
        format!(r#"{name}(?:["']? *=|\\?["'] *:|: ) *(?:(?:bearer|basic|token) +)?{value}"#);
    // vLLM takes several.
    let keys = r"--api[-_]keys?[ \x00]([^\s\x00-][^\s\x00]*(?:[ \x00][^\s\x00-][^\s\x00]*)*)";
    let header = r#"(?:bearer +|(?:authorization|api-key|-token):(?:basic +)?)([^\s\x00"']+)"#;
    let user =
        r"(?:^|[\s\x00])(?:-u[ =\x00]?|--user[ =\x00])[^\s\x00:]+:([^\s\x00:]+)(?:$|[\s\x00])";
    let patterns = [
        (&*names, format!(r"(?:^|\x00)[\w.-]*{name}=([^\x00]+)")),
        (&names, format!(r"(?:^|\x00)-[\w.-]*{name}\x00(-?[^\x00-][^\x00]*)")),
        (&names, format!(r"(?:^|[\s\x00])-[\w.-]*{name} +{value}")),
        ("cookie:", r#"cookie: *([^\s\x00"'][^\n\x00"']*)"#.into()),
        (&names, assigned),
        (&names, format!(r"{name}=(-[^\s\x00]*)")),
        ("--api", keys.into()),
        ("bearer|authorization:|api-key:|-token:", header.into()),
        ("://", r"://(?:[^\s\x00/:@]*:)?([^\s\x00/]+)@".into()),
        // A password may hold a slash, and a port is none.
        ("://", r"://[^\s\x00/:@]*:(\d*[^\d\s\x00/@][^\s\x00@]*)@".into()),
        ("-u", user.into()),
        (PREFIXES, format!(r"\b((?:{PREFIXES})[\w.-]{{16,}})")),
    ];
    patterns.map(|(signs, text)| Pattern { signs: signs.into(), text, compiled: OnceLock::new() })
});

impl Pattern {
    /// Without Unicode, each delimiter is ASCII, so a range still holds whole characters.
    fn secrets(&self, line: &str) -> Vec<Range<usize>> {
        let compiled = self.compiled.get_or_init(|| {
            let built = RegexBuilder::new(&self.text).unicode(false).case_insensitive(true).build();
            built.expect("the tests compile each")
        });
        let found = compiled.captures_iter(line.as_bytes());
        found.filter_map(|groups| Some(groups.iter().skip(1).flatten().next()?.range())).collect()
    }
}

/// A command line whose arguments are parted by spaces or by NUL.
pub fn masked(line: &str) -> String {
    let (lower, mut line) = (line.to_ascii_lowercase(), line.to_owned());
    for pattern in PATTERNS.iter().filter(|it| it.signs.split('|').any(|it| lower.contains(it))) {
        for secret in pattern.secrets(&line).into_iter().rev() {
            let parts = line[secret.clone()].split('\0');
            let stars: Vec<_> = parts.map(|part| &MASK[..part.len().min(MASK.len())]).collect();
            line.replace_range(secret, &stars.join("\0"));
        }
    }
    line
}

/// Whether the record had a secret.
pub fn mask(record: &mut Record) -> bool {
    let mut has_changed = false;
    let mut hide = |text: &mut String| {
        let hidden = masked(text);
        has_changed |= hidden != *text;
        *text = hidden;
    };
    match record {
        Record::Title { name, arguments } => {
            hide(name);
            hide_line(arguments, &mut hide);
        }
        Record::Census(census) => {
            census.fork_holders.iter_mut().for_each(|fork| hide(&mut fork.name))
        }
        Record::Start(start) => {
            for ancestor in &mut start.ancestors {
                hide(&mut ancestor.name);
                hide_line(&mut ancestor.arguments, &mut hide);
            }
            start.variables.get_mut("GPUTRACE_SHARED").map(hide);
        }
        Record::Observation(Observation::Sample { cards, .. }) => {
            for holder in cards.iter_mut().flat_map(|card| card.holders.iter_mut().flatten()) {
                if let Relation::Untraced { name, .. } | Relation::Foreign { name } =
                    &mut holder.relation
                {
                    hide(name);
                }
            }
        }
        // A holder's path has the keys of dictionaries.
        Record::Mark(json) if json.contains("explain") || json.contains("held") => {
            if let Ok(mut mark) = serde_json::from_str(json)
                && let Mark::Explain { text, .. } | Mark::Held { path: text, .. } = &mut mark
            {
                hide(text);
                if has_changed && let Ok(hidden) = serde_json::to_string(&mark) {
                    *json = hidden;
                }
            }
        }
        _ => {}
    }
    has_changed
}

/// Takes the source of a notebook's cell out of its mark. Returns whether the record is one.
pub fn drop_source(record: &mut Record) -> bool {
    let Record::Mark(json) = record else { return false };
    let Ok(Mark::Cell { file, number, .. }) = serde_json::from_str(json) else { return false };
    *json = serde_json::json!(Mark::Cell { file, number, lines: Vec::new() }).to_string();
    true
}

/// As one text, since a flag and its value are two arguments.
fn hide_line(arguments: &mut Vec<String>, hide: &mut impl FnMut(&mut String)) {
    if !arguments.is_empty() {
        let mut line = arguments.join("\0");
        hide(&mut line);
        *arguments = line.split('\0').map(Into::into).collect();
    }
}
