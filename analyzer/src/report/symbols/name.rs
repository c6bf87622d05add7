//! A native function's name as its source has it.

/// GCC and LLVM add these to the copies and the pieces that they make of a function.
const SUFFIXES: [&str; 8] =
    ["localalias", "constprop", "isra", "part", "cold", "lto_priv", "llvm", "__uniq"];

/// Only a name with a mangler's prefix is demangled: a C function named `b` would become `bool`.
pub(super) fn readable(symbol: &str) -> String {
    let has_suffix = |(at, _): &(usize, &str)| {
        symbol[at + 1..].split('.').next().is_some_and(|word| SUFFIXES.contains(&word))
    };
    let name = symbol.match_indices('.').find(has_suffix).map_or(symbol, |(at, _)| &symbol[..at]);
    let rust = || Some(format!("{:#}", rustc_demangle::try_demangle(name).ok()?));
    let cpp = || cpp_demangle::Symbol::new(name).ok()?.demangle().ok();
    let is_mangled = name.starts_with("_Z") || name.starts_with("_R");
    is_mangled.then(|| rust().or_else(cpp)).flatten().unwrap_or_else(|| name.to_owned())
}

#[test]
fn a_name_reads_as_in_the_source() {
    for (symbol, name) in [
        ("b", "b"),
        ("Pi", "Pi"),
        ("_Reset", "_Reset"),
        ("pairs.localalias", "pairs"),
        ("grow.constprop.0.isra.0", "grow"),
        ("main.partition", "main.partition"),
        ("_ZN3gpu4takeEm", "gpu::take(unsigned long)"),
        ("_ZN3gpu4takeEm.cold", "gpu::take(unsigned long)"),
        ("_ZN3gpu4take17h0123456789abcdefE.llvm.42", "gpu::take"),
    ] {
        assert_eq!(readable(symbol), name);
    }
}
