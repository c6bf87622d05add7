//! cuBLAS and cuBLASLt. The real cuBLASLt keeps the descriptors, which takes no card.

use super::session::{Mode, Session};
use crate::args::{Handle, Pointer};
use crate::launch::launch_in;

const NOT_INITIALIZED: i32 = 1;
const EXECUTION_FAILED: i32 = 13;

/// `cublasLtMatmulHeuristicResult_t`. Zeroes mean an algorithm that works, and needs no workspace.
type Heuristic = [u64; 12];

library! {
    NOT_INITIALIZED;
    cublasCreate_v2, cublasLtCreate: fn(out: Pointer<Session>) => Session::open(out);
    cublasDestroy_v2, cublasLtDestroy: fn(session: Session) => session.destroy();
    cublasSetStream_v2: fn(session: Session, stream: Handle) => session.set_stream(stream);
    cublasGetStream_v2: fn(session: Session, out: Pointer<Handle>) => out.set(session.stream()?);
    cublasSetWorkspace_v2, cublasLtMatmulAlgoInit: fn(session: Session) => session.get().map(drop);

    cublasSetMathMode: fn(session: Session, mode: i32) => session.set_mode(Mode::Math, mode);
    cublasGetMathMode: fn(session: Session, out: Pointer<i32>) => out.set(session.mode(Mode::Math)?);
    cublasSetPointerMode_v2: fn(session: Session, mode: i32) => session.set_mode(Mode::Pointer, mode);
    cublasGetPointerMode_v2: fn(session: Session, out: Pointer<i32>)
        => out.set(session.mode(Mode::Pointer)?);
    cublasSetAtomicsMode: fn(session: Session, mode: i32) => session.set_mode(Mode::Atomics, mode);
    cublasGetAtomicsMode: fn(session: Session, out: Pointer<i32>)
        => out.set(session.mode(Mode::Atomics)?);
    cublasSetSmCountTarget: fn(session: Session, count: i32)
        => session.set_mode(Mode::Multiprocessors, count);
    cublasGetSmCountTarget: fn(session: Session, out: Pointer<i32>)
        => out.set(session.mode(Mode::Multiprocessors)?);

    cublasLtMatmulAlgoGetHeuristic:
        fn(_, _, _, _, _, _, _, _, first: Pointer<Heuristic>, count: Pointer<i32>)
        => first.set([0; 12]).and(count.set(1));
    cublasLtMatmulAlgoCheck: fn(_, _, _, _, _, _, _, out: Pointer<Heuristic>)
        => out.set([0; 12]);
}

library! {
    EXECUTION_FAILED;
    cublasGemmEx, cublasGemmBatchedEx, cublasGemmStridedBatchedEx, cublasGemmGroupedBatchedEx,
    cublasSgemmEx, cublasCgemmEx, cublasAxpyEx, cublasDotEx, cublasDotcEx, cublasNrm2Ex, cublasScalEx:
        fn(session: Session) => session.compute();
    cublasLtMatmul: fn(_, _, _, _, _, _, _, _, _, _, _, _, _, _, _, stream: Handle)
        => launch_in(stream);
}

precisions! {
    EXECUTION_FAILED, "cublas";
    // Vectors.
    [S D C Z] [axpy_v2 copy_v2 rot_v2 rotg_v2 scal_v2 swap_v2], [Cs Zd] [rot_v2 scal_v2],
    [S D] [dot_v2 rotm_v2 rotmg_v2], [C Z] [dotc_v2 dotu_v2], [S D Sc Dz] [asum_v2 nrm2_v2],
    [Is Id Ic Iz] [amax_v2 amin_v2],
    // A matrix and a vector.
    [S D C Z] [gemv_v2 gemvBatched gemvStridedBatched symv_v2 syr_v2 syr2_v2 trmv_v2 trsv_v2],
    [S D] [ger_v2], [C Z] [gerc_v2 geru_v2 hemv_v2 her_v2 her2_v2],
    // Matrices.
    [S D C Z] [gemm_v2 symm_v2 syrk_v2 syr2k_v2 trmm_v2 trsm_v2 trsmBatched geam dgmm],
    [S D C Z H] [gemmBatched gemmStridedBatched], [H] [gemm], [C Z] [hemm_v2 herk_v2 her2k_v2],
    [S D C Z] [getrfBatched getriBatched matinvBatched]: fn(session: Session) => session.compute();

    // These report on their arguments through a pointer to the host.
    [S D C Z] [geqrfBatched]: fn(session: Session, _, _, _, _, _, info: Pointer<i32>)
        => info.set(0).and(session.compute());
    [S D C Z] [getrsBatched gelsBatched]: fn(session: Session, _, _, _, _, _, _, _, _, info: Pointer<i32>)
        => info.set(0).and(session.compute());
}
