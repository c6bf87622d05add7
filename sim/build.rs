fn main() {
    // -Bsymbolic: the addresses that we hand out must be ours, even under a preload that exports
    // the same names. nodelete: memory must outlive a `dlclose`, as it does on a real driver.
    for flag in ["-Bsymbolic", "-soname,libcuda.so.1", "-z,nodelete"] {
        println!("cargo::rustc-cdylib-link-arg=-Wl,{flag}");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
