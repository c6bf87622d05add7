//! The report's sentences mark code with backticks, as a terminal shows it.

use std::sync::LazyLock;

use regex::Regex;

/// The same as in `script/dom.js`. Backticks inside a word, as in a test's parameters, are text.
static CODE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(^|[ (])`([^`]+)`").expect("a valid pattern"));

/// The sentence as pairs of text and the code that follows it. The last has no code.
pub fn parts(sentence: &str) -> Vec<(&str, &str)> {
    let (mut parts, mut done) = (Vec::new(), 0);
    for code in CODE.captures_iter(sentence).filter_map(|found| found.get(2)) {
        parts.push((&sentence[done..code.start() - 1], code.as_str()));
        done = code.end() + 1;
    }
    parts.push((&sentence[done..], ""));
    parts
}

#[cfg(test)]
mod tests {
    use super::parts;

    #[test]
    fn only_a_pair_of_backticks_that_begins_a_word_is_code() {
        assert_eq!(parts("`a`, or (`b c`)"), [("", "a"), (", or (", "b c"), (")", "")]);
        for text in ["test_quotes[`a`]", "a lone ` stays", "an empty `` too"] {
            assert_eq!(parts(text), [(text, "")]);
        }
    }
}
