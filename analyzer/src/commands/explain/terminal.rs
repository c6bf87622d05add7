//! Lays out a page for a terminal. It knows only the Markdown that docs/reasons uses.

use std::io::IsTerminal;
use std::sync::LazyLock;

use ratatui::crossterm::terminal;
use regex::{Captures, Regex};

const WIDEST: usize = 100;
static WIDTH: LazyLock<usize> = LazyLock::new(|| {
    let size = std::io::stdout().is_terminal().then(terminal::size).and_then(Result::ok);
    size.map(|(columns, _)| columns.into()).filter(|it| (1..WIDEST).contains(it)).unwrap_or(WIDEST)
});

/// A fenced block, or else the lines up to a blank one.
static BLOCK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^```(?<info>.*)\n(?<code>(?s:.*?))^```$|(?:^.+\n?)+").expect("a valid pattern")
});
static LINK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\[([^\]]+)\]\(([^)#]+)[^)]*\)").expect("a valid pattern"));

pub fn readable(page: &str) -> String {
    let blocks = BLOCK.captures_iter(page).filter(|block| !block[0].starts_with("<!--"));
    let laid_out = blocks.map(|block| match (block.name("code"), block[0].trim_end()) {
        (Some(lines), _) => code(&block["info"], lines.as_str()),
        (None, text) if text.starts_with("# ") => format!("{}\n", &text[2..]),
        (None, text) if text.starts_with("## ") => {
            format!("{}\n{}\n", &text[3..], "-".repeat(text[3..].chars().count()))
        }
        (None, text) if text.starts_with("- ") => {
            text[2..].split("\n- ").map(|item| wrapped("- ", item)).collect()
        }
        (None, text) => wrapped("", text),
    });
    laid_out.collect::<Vec<_>>().join("\n")
}

fn code(info: &str, lines: &str) -> String {
    let caption = match info.split('"').nth(1) {
        Some(file) if info.starts_with("diff") => format!("  Change {file}:\n"),
        Some(file) => format!("  {file}:\n"),
        None => String::new(),
    };
    let indented = lines.lines().map(|line| format!("{}\n", format!("    {line}").trim_end()));
    caption + &indented.collect::<String>()
}

/// The text after `lead`, with its later lines indented as far.
pub fn wrapped(lead: &str, text: &str) -> String {
    // A link to another reason needs no address, since its text is the name to ask for.
    let text = LINK.replace_all(text, |link: &Captures| match link[2].strip_prefix("../") {
        Some(page) => format!("{} (docs/{page})", &link[1]),
        None => link[1].to_owned(),
    });
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if lead.len() + line.len() + word.len() < *WIDTH => line.extend([" ", word]),
            _ => lines.push(word.to_owned()),
        }
    }
    format!("{lead}{}\n", lines.join(&format!("\n{}", " ".repeat(lead.len()))))
}
