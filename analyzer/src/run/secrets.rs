//! Masks the secrets in command lines. Records are masked as they are read and as they are packed,
//! so a folder and its packed file are judged alike. Masking twice changes nothing more, and never
//! makes a text longer.

use std::sync::LazyLock;

use gputrace_format::{Observation, Record, Relation};
use regex::Regex;

const MASK: &str = "***";
/// How the name of a secret ends. `--max-tokens` and `--tokenizer` are none.
const NAME: &str = r"(?:token|key|pass|pwd|auth|authorization|cookie|sig|signature|credentials?|(?:secret|passw|passphrase)[\w.-]*)";
/// Tokens that their issuers mark.
const ISSUED: &str = r"\b((?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|nvapi-|xox[a-z]-|pypi-|AKIA|ASIA|AIza|eyJ)[\w.-]{16,})";

/// Arguments are parted by NUL. The groups are the secrets.
static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let value = r#"(?:"([^"\x00]+)|'([^'\x00]+)|([^\s\x00"'-][^\s\x00]*))"#;
    let patterns = [
        format!(r"(?i)(?:^|\x00)[\w.-]*{NAME}=([^\x00]+)"),
        format!(r"(?i)(?:^|\x00)-[\w.-]*{NAME}\x00(-?[^\x00-][^\x00]*)"),
        format!(r"(?i)(?:^|[\s\x00])-[\w.-]*{NAME} +{value}"),
        format!(r#"(?i){NAME}(?:["']? *=|["'] *:|: ) *(?:(?:bearer|basic|token) +)?{value}"#),
        format!(r"(?i){NAME}=(-[^\s\x00]*)"),
        // vLLM takes several.
        r"(?i)--api[-_]keys?[ \x00]([^\s\x00-][^\s\x00]*(?:[ \x00][^\s\x00-][^\s\x00]*)*)".into(),
        r#"(?i)(?:bearer +|(?:authorization|api-key|-token):(?:basic +)?)([^\s\x00"']+)"#.into(),
        r"://(?:[^\s\x00/:@]*:)?([^\s\x00/]+)@".into(),
        r"(?:^|[\s\x00])(?:-u|--user)[ =\x00][^\s\x00:]+:([^\s\x00:]+)(?:$|[\s\x00])".into(),
        ISSUED.into(),
    ];
    let compile = |pattern: &String| Regex::new(pattern).expect("the tests compile each");
    patterns.iter().map(compile).collect()
});

/// A command line whose arguments are parted by spaces or by NUL.
pub fn masked(line: &str) -> String {
    let mut line = line.to_owned();
    // Most lines have nothing that a pattern needs, and compiling them takes milliseconds.
    if line.len() < 16 && !line.contains(['=', ':', ' ', '\0']) {
        return line;
    }
    for pattern in PATTERNS.iter() {
        let groups =
            pattern.captures_iter(&line).filter_map(|it| it.iter().skip(1).flatten().next());
        for secret in groups.map(|group| group.range()).collect::<Vec<_>>().into_iter().rev() {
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
        Record::Census(census) => census.heirs.iter_mut().for_each(|heir| hide(&mut heir.name)),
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
        _ => {}
    }
    has_changed
}

/// As one text, since a flag and its value are two arguments.
fn hide_line(arguments: &mut Vec<String>, hide: &mut impl FnMut(&mut String)) {
    if !arguments.is_empty() {
        let mut line = arguments.join("\0");
        hide(&mut line);
        *arguments = line.split('\0').map(Into::into).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::masked;

    #[test]
    fn secrets_are_masked_in_the_forms_that_people_pass_them() {
        for form in [
            "serve|--api-key|@|--port|80",
            "serve|--api-key|@|@|--port|80",
            "serve --api-key @ --port 80",
            "serve|--hf-token=@",
            "serve|-password|@|model",
            "sh|-c|cd x && HF_TOKEN=@ python main.py",
            "sh|-c|login --password '@' now",
            "env|AWS_SECRET_ACCESS_KEY=@|PGPASSWORD=@|python",
            "train|wandb.api_key=@",
            r#"serve|--config|{"apiKey": "@", "port": 80}"#,
            "curl|-H|Authorization: Bearer @|-H|X-Api-Key: @|-u|me:@|host",
            "get|https://host/file?page=2&access_token=@",
        ] {
            let line = |secret| form.replace('|', "\0").replace('@', secret);
            assert_eq!(masked(&line("s3cr-3t/é+=")), line("***"), "{form}");
            assert_eq!(masked(&line("***")), line("***"), "{form}");
            assert_eq!(masked(&line("x")), line("*"), "{form}");
        }
        assert_eq!(masked("db\0--password\0two words\0-v"), "db\0--password\0***\0-v");
        assert_eq!(masked("redis://:p@ss@host:1/0"), "redis://:***@host:1/0");
        assert_eq!(masked("pip https://abc@host/x"), "pip https://***@host/x");
        assert_eq!(masked(&format!("login hf_{}", "a".repeat(34))), "login ***");
    }

    #[test]
    fn what_only_sounds_like_a_secret_is_kept() {
        for line in [
            "vllm|serve|--max-num-batched-tokens|8192|--tokenizer|x/y|--max-tokens=5",
            "train|--use-auth-token|--gpu-memory-utilization|0.7",
            "python|-u|-m|pytest|tests/test_auth.py::test_token|-k|key",
            "VLLM::EngineCore",
            "ray::Auth.refresh_token",
            "get|http://host:8000/v1",
        ] {
            let line = line.replace('|', "\0");
            assert_eq!(masked(&line), line);
        }
    }
}
