//! A frame in a few words.

use crate::report::Frame;

/// `engine.py:88 in allocate_kv_cache`, with the path cut down if it lies under this directory.
pub fn place(frame: &Frame) -> String {
    let here = std::env::current_dir().unwrap_or_default().join("").to_string_lossy().into_owned();
    let short = |path: &str| {
        let installed = path.rsplit_once("-packages/").map(|(_, rest)| rest);
        installed.or(path.strip_prefix(&here).filter(|_| here != "/")).unwrap_or(path).to_owned()
    };
    // A C++ name without its parameters.
    let function = frame
        .function
        .split_once('(')
        .map(|(name, _)| name)
        .filter(|name| !name.is_empty() && !name.ends_with("::"))
        .unwrap_or(&frame.function);
    match (&frame.file, frame.line, &frame.module) {
        (Some(cell), Some(line), None) if cell.starts_with(super::CELL) => match function {
            "<module>" => format!("{cell}, line {line}"),
            _ => format!("{cell}, line {line} in {function}"),
        },
        (Some(file), Some(line), _) => format!("{}:{line} in {}", short(file), function),
        (_, _, Some(module)) if !function.contains("+0x") => {
            format!("{} in {}", function, module.rsplit('/').next().unwrap_or(module))
        }
        (Some(file), None, _) => format!("{} in {}", short(file), function),
        _ => function.to_owned(),
    }
}
