//! Checks that each top-level module uses only those before it, so that no two import each other.

use std::path::{Path, PathBuf};

const ORDER: &str = "units text libraries host run simulate ledger views engines settings \
                     schedule analysis compaction rules report pack live render export collector \
                     commands";
/// These are not part of the library's layers.
const APART: [&str; 5] = ["fuzz", "layers", "lib", "main", "scenario"];
/// Layouts see only the report.
const LAYOUTS: [&str; 2] = ["render", "export"];
const BEHIND_THE_REPORT: [&str; 5] = ["run", "ledger", "views", "analysis", "rules"];

/// The source files at or under the path, without those that hold only tests.
fn sources(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        _ if path.file_stem().is_some_and(|stem| stem == "tests") => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then_some(path)),
    }
}

#[test]
fn each_module_uses_only_those_before_it() {
    let import = regex::Regex::new(r"\bcrate::(\w+|\{[^;]*\})").unwrap();
    let first_words = regex::Regex::new(r"(?:^\{?|, )\s*([a-z_]+)").unwrap();
    let rank = |module: &str| ORDER.split(' ').position(|known| known == module);
    let mut imports = 0;
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("src").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if APART.contains(&&*module) {
            continue;
        }
        assert!(rank(&module).is_some(), "add {module} to the order of the layers");
        for file in sources(path) {
            let text = std::fs::read_to_string(&file).unwrap();
            let text = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let paths = import.captures_iter(text).map(|found| found.get(1).unwrap().as_str());
            for found in paths.flat_map(|paths| first_words.captures_iter(paths)) {
                let (used, file) = (&found[1], file.display());
                assert!(rank(used) <= rank(&module), "{file} uses {used}, a later layer");
                let is_around = LAYOUTS.contains(&&*module) && BEHIND_THE_REPORT.contains(&used);
                assert!(!is_around, "{file} reaches around the report, into {used}");
                imports += 1;
            }
        }
    }
    assert!(imports > 100, "the pattern found only {imports} imports");
}
