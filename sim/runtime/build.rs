fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libgputrace_runtime.so");
    println!("cargo::rerun-if-changed=build.rs");
}
