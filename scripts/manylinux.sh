# Sourced from the root of the checkout. Makes cargo compile C and link against an old glibc, for
# this processor or for the one in $arch. Rust's own build of its library needs nothing newer.
#
# The toolchain is GCC so that the library's built-in unwinder is the one in libgcc_s: a cancelled
# thread's unwinding passes from one to the other.
. scripts/install.sh

glibc=2.17
arch=${arch:-$(uname -m)}
case $arch in
    x86_64) platform=linux-64 ;;
    aarch64) platform=linux-aarch64 ;;
    *) echo "$0: gputrace is built for x86_64 and aarch64, not $arch" >&2; exit 2 ;;
esac

toolchain=$PWD/build/toolchain-$arch
conda_into "$toolchain" "gcc_impl_$platform=14" "sysroot_$platform=$glibc"
# These would make every output look for its libraries in the toolchain.
rm -f "$toolchain"/lib/gcc/*/*/specs
sysroot=$toolchain/$arch-conda-linux-gnu/sysroot
compiler=$toolchain/bin/$arch-conda-linux-gnu-gcc
export "CC_${arch}_unknown_linux_gnu=$compiler"
export "AR_${arch}_unknown_linux_gnu=$compiler-ar"
export "CARGO_TARGET_$(echo "$arch" | tr '[:lower:]' '[:upper:]')_UNKNOWN_LINUX_GNU_LINKER=$compiler"
