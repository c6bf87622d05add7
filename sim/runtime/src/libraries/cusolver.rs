//! cuSOLVER's dense calls. The real library keeps their parameter objects, which takes no card.

use super::session::Session;
use crate::args::{Handle, Pointer};

const NOT_INITIALIZED: i32 = 1;
const INVALID_VALUE: i32 = 3;
const EXECUTION_FAILED: i32 = 6;

/// A workspace's size in elements, and in bytes.
type Elements = Pointer<i32>;
type Bytes = Pointer<usize>;

library! {
    NOT_INITIALIZED;
    cusolverDnCreate: fn(out: Pointer<Session>) => Session::open(out);
    cusolverDnDestroy: fn(session: Session) => session.destroy();
    cusolverDnSetStream: fn(session: Session, stream: Handle) => session.set_stream(stream);
    cusolverDnGetStream: fn(session: Session, out: Pointer<Handle>) => out.set(session.stream()?);
}

library! {
    INVALID_VALUE;
    cusolverDnXpotrf_bufferSize: fn(_, _, _, _, _, _, _, _, device: Bytes, host: Bytes)
        => device.set(0).and(host.set(0));
    cusolverDnXgeqrf_bufferSize: fn(_, _, _, _, _, _, _, _, _, _, device: Bytes, host: Bytes)
        => device.set(0).and(host.set(0));
    cusolverDnXsytrs_bufferSize, cusolverDnXsyevd_bufferSize, cusolverDnXsyevBatched_bufferSize:
        fn(_, _, _, _, _, _, _, _, _, _, _, device: Bytes, host: Bytes)
        => device.set(0).and(host.set(0));
    cusolverDnXgeev_bufferSize:
        fn(_, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, device: Bytes, host: Bytes)
        => device.set(0).and(host.set(0));
}

precisions! {
    INVALID_VALUE, "cusolverDn";
    [S D C Z] [gesvd_bufferSize]: fn(_, _, _, out: Elements) => out.set(0);
    [S D C Z] [sytrf_bufferSize]: fn(_, _, _, _, out: Elements) => out.set(0);
    [S D C Z] [potrf_bufferSize getrf_bufferSize geqrf_bufferSize]:
        fn(_, _, _, _, _, out: Elements) => out.set(0);
    [S D] [orgqr_bufferSize syevd_bufferSize syevj_bufferSize syevjBatched_bufferSize],
    [C Z] [ungqr_bufferSize heevd_bufferSize heevj_bufferSize heevjBatched_bufferSize]:
        fn(_, _, _, _, _, _, _, out: Elements) => out.set(0);
    [S D] [ormqr_bufferSize], [C Z] [unmqr_bufferSize], [S D C Z] [gesvdjBatched_bufferSize]:
        fn(_, _, _, _, _, _, _, _, _, _, _, out: Elements) => out.set(0);
    [S D C Z] [gesvdj_bufferSize]: fn(_, _, _, _, _, _, _, _, _, _, _, _, out: Elements)
        => out.set(0);
    [S D C Z] [gesvdaStridedBatched_bufferSize]:
        fn(_, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, out: Elements) => out.set(0);
}

library! {
    EXECUTION_FAILED;
    cusolverDnXpotrf, cusolverDnXpotrs, cusolverDnXgeqrf, cusolverDnXsytrs, cusolverDnXsyevd,
    cusolverDnXsyevBatched, cusolverDnXgeev: fn(session: Session) => session.compute();
}

precisions! {
    EXECUTION_FAILED, "cusolverDn";
    [S D C Z] [potrf potrs potrfBatched potrsBatched getrf getrs geqrf sytrf],
    [S D C Z] [gesvd gesvdj gesvdjBatched gesvdaStridedBatched],
    [S D] [orgqr ormqr syevd syevj syevjBatched], [C Z] [ungqr unmqr heevd heevj heevjBatched]:
        fn(session: Session) => session.compute();
}
