use proptest::prelude::*;

use super::masked;
use crate::scenario::seeded;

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
        r#"sh|-c|serve --config "{\"api_key\": \"@\", \"port\": 80}""#,
        "curl|-ume:@|host",
        "get|https://host/file?page=2&access_token=@",
    ] {
        let line = |secret| form.replace('|', "\0").replace('@', secret);
        assert_eq!(masked(&line("s3cr-3t/é+=")), line("***"), "{form}");
        assert_eq!(masked(&line("***")), line("***"), "{form}");
        assert_eq!(masked(&line("x")), line("*"), "{form}");
    }
    assert_eq!(masked("db\0--password\0two words\0-v"), "db\0--password\0***\0-v");
    assert_eq!(masked("redis://:p@ss@host:1/0"), "redis://:***@host:1/0");
    assert_eq!(masked("cp s3://id:4a/b+c@bucket/x"), "cp s3://id:***@bucket/x");
    assert_eq!(masked("curl\0-H\0Cookie: a=1; b=2\0host"), "curl\0-H\0Cookie: ***\0host");
    assert_eq!(masked("pip https://abc@host/x"), "pip https://***@host/x");
    assert_eq!(masked(&format!("login hf_{}", "a".repeat(34))), "login ***");
}

/// The pieces that secrets are told by.
const PIECES: &str =
    "--token|key|=|:| |\0|\0|'|\"|-|é|x|://|@|bearer |-u|--api-key|*|hf_0123456789abcdef";

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn no_line_gets_longer_or_loses_an_argument(
        pieces in prop::collection::vec(prop::sample::select(Vec::from_iter(PIECES.split('|'))), 9),
    ) {
        let (line, once) = (pieces.concat(), masked(&pieces.concat()));
        prop_assert!(once.len() <= line.len());
        prop_assert_eq!(once.matches('\0').count(), line.matches('\0').count());
    }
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
        "get|http://host:8000/users/@me",
    ] {
        let line = line.replace('|', "\0");
        assert_eq!(masked(&line), line);
    }
}
