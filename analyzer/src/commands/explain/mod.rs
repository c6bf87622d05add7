//! Prints the manual's pages on the reasons for findings.

mod manual;
mod terminal;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;

use anyhow::{Result, bail};
use clap::builder::{PossibleValue, StringValueParser, TypedValueParser};

use super::emit;
use crate::text::plain;
use manual::{Effect, Entry, KINDS, Kind};
use terminal::{readable, wrapped};

/// Other words that a report, or its reader, has for a kind or a reason.
const ALIASES: [(&str, &str); 5] = [
    ("gap", "blind"),
    ("incomplete", "blind"),
    ("out-of-memory", "oom"),
    ("too-big", "too-much"),
    ("wrong-gpu", "wrong-card"),
];
/// The heading of a leak or a growth that does not fail.
const NOTE: &str = "note";
const SUGGESTIONS: usize = 3;
/// The least likeness, of 1, at which a name is suggested.
const NEAR: f64 = 0.8;

/// Explain a finding's reason, with code that causes it and the fix
#[derive(clap::Args)]
pub struct Arguments {
    /// A reason such as outlived-scope, a kind such as leak, or a kind and one of its reasons
    /// [default: list them all]
    #[arg(value_parser = AnyName, hide_possible_values = true)]
    reason: Vec<String>,
}

/// Offers the names to a shell, and leaves it to `explanation` to refuse any other.
#[derive(Clone)]
struct AnyName;

impl TypedValueParser for AnyName {
    type Value = String;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<String, clap::Error> {
        StringValueParser::new().parse_ref(command, argument, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(manual::names().into_iter().map(PossibleValue::new)))
    }
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let text = match &arguments.reason[..] {
        [] => listing(KINDS.iter(), |_| true),
        words => explanation(&words.join(" "))?,
    };
    emit(text, None).map(|()| 0)
}

fn explanation(typed: &str) -> Result<String> {
    let name = spelt_as_in_json(typed);
    match &meanings(&name)[..] {
        [] => {
            let near: Vec<_> = near_names(&name).iter().map(|name| format!("`{name}`")).collect();
            let guess = (!near.is_empty()).then(|| format!("Did you mean {}? ", near.join(" or ")));
            let (typed, guess) = (plain(typed), guess.unwrap_or_default());
            bail!("no reason is named `{typed}`. {guess}`gputrace explain` lists them all")
        }
        [only] => Ok(only.clone()),
        several => {
            let count = several.len();
            let numbered = (1..).zip(several).map(|(n, text)| format!("\n({n}) {text}"));
            Ok(format!("`{name}` has {count} meanings.\n{}", numbered.collect::<String>()))
        }
    }
}

/// A word that is copied from a report may come with the marks around it.
fn spelt_as_in_json(typed: &str) -> String {
    let words = typed.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("-").to_lowercase();
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, known)| (*known).to_owned())
}

/// `leak` is both a kind and a cause of an `oom`, and `oom-leak` is only that cause.
fn meanings(name: &str) -> Vec<String> {
    if name == NOTE {
        let kinds = KINDS.iter().filter(|kind| ["leak", "growth"].contains(&kind.name));
        let list = listing(kinds, |entry| entry.effect == Effect::None);
        return vec![format!("A note is a leak or a growth that does not fail the run.\n\n{list}")];
    }
    let mut meanings = Vec::new();
    for kind in KINDS.iter() {
        let within = name.strip_prefix(kind.name).and_then(|rest| rest.strip_prefix('-'));
        let named = kind.entries.iter().filter(|it| it.name == within.unwrap_or(name));
        match &kind.entries[..] {
            [only] if kind.name == name => meanings.push(of_entry(kind, only)),
            _ if kind.name == name => meanings.insert(0, listing([kind], |_| true)),
            _ => meanings.extend(named.map(|entry| of_entry(kind, entry))),
        }
    }
    meanings
}

fn near_names(name: &str) -> Vec<&'static str> {
    let likeness = |known: &str| {
        let shares_word = known.split('-').any(|word| name.split('-').any(|typed| typed == word));
        strsim::jaro_winkler(name, known).max(if shares_word { NEAR } else { 0.0 })
    };
    let names = manual::names().into_iter().map(|known| (likeness(known), known));
    let mut near: Vec<_> = names.filter(|(likeness, _)| *likeness >= NEAR).collect();
    near.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    near.into_iter().take(SUGGESTIONS).map(|(_, known)| known).collect()
}

fn of_entry(kind: &Kind, entry: &Entry) -> String {
    let effect = match entry.effect {
        Effect::Fails => "It fails the run.",
        Effect::FailsIfFatal => "Outside a test suite, it fails the run if its process died of it.",
        Effect::Incomplete => "It makes the run incomplete.",
        Effect::None => "It does not fail the run.",
    };
    let (title, body) =
        entry.page.and_then(|page| page.split_once('\n')).unwrap_or((entry.name, entry.meaning));
    let standing = format!("A finding with this reason has the kind `{}`. {effect}", kind.name);
    readable(&format!("{title}\n\n{standing}\n\n{body}"))
}

fn listing<'a>(kinds: impl IntoIterator<Item = &'a Kind>, is_shown: fn(&Entry) -> bool) -> String {
    let (mut text, mut has_page) = (String::new(), false);
    for kind in kinds {
        text += &format!("{}: {}\n", kind.name, kind.subject);
        for entry in kind.entries.iter().filter(|entry| is_shown(entry)) {
            let effect = match entry.effect {
                Effect::Fails => "fails",
                Effect::FailsIfFatal => "may fail",
                Effect::Incomplete => "incomplete",
                Effect::None => "no failure",
            };
            text += &wrapped(&format!("  {:17}{effect:12}", entry.name), entry.meaning);
            has_page |= entry.page.is_some();
        }
        text += "\n";
    }
    if has_page {
        text += "`gputrace explain REASON` has an example and the fix for each that can fail.";
    }
    format!("{}\n", text.trim_end())
}
