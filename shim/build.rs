fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libgputrace.so");
    // Wrappers that were handed out must outlive a `dlclose` of this library.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // Children may run where there is no libgcc_s, so the unwinder for our own panics is built in.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
}
