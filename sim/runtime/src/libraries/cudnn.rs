//! cuDNN. The real library keeps the descriptors of its older API, which takes no card. In the
//! graph API, every operation has one engine, and that engine has no knobs, notes or workspace.

use super::recurrent::{Network, Part};
use super::session::Session;
use crate::args::{Address, Handle, Object, Passed, Pointer};
use crate::status::Result;

const NOT_INITIALIZED: i32 = 1001;
const BAD_PARAM: i32 = 2000;
const EXECUTION_FAILED: i32 = 5000;

/// A descriptor of the graph API. No answer depends on what was set in it.
type Descriptor = Object<u8>;

/// `cudnnConvolutionFwdAlgoPerf_t` and its like.
type Performance = [u32; 12];

/// The first algorithm, which works, needs no workspace and is deterministic.
const BEST: Performance = [0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0];

library! {
    NOT_INITIALIZED;
    cudnnCreate: fn(out: Pointer<Session>) => Session::open(out);
}

library! {
    BAD_PARAM;
    cudnnDestroy: fn(session: Session) => session.destroy();
    cudnnSetStream: fn(session: Session, stream: Handle) => session.set_stream(stream);
    cudnnGetStream: fn(session: Session, out: Pointer<Handle>) => out.set(session.stream()?);

    cudnnBackendCreateDescriptor: fn(_, out: Pointer<Descriptor>) => Descriptor::create(out, 0);
    cudnnBackendDestroyDescriptor: fn(descriptor: Descriptor) => descriptor.destroy();
    cudnnBackendSetAttribute, cudnnBackendFinalize: fn(descriptor: Descriptor)
        => descriptor.get().map(drop);
    cudnnBackendGetAttribute:
        fn(_, name: u32, kind: u32, room: i64, count: Pointer<i64>, first: Pointer<i64>)
        => attribute(name, kind, room, count, first);

    cudnnGetConvolutionForwardAlgorithm_v7, cudnnGetConvolutionBackwardDataAlgorithm_v7,
    cudnnGetConvolutionBackwardFilterAlgorithm_v7:
        fn(_, _, _, _, _, _, count: Pointer<i32>, first: Pointer<Performance>)
        => first.set(BEST).and(count.set(1));
    cudnnFindConvolutionForwardAlgorithmEx, cudnnFindConvolutionBackwardDataAlgorithmEx,
    cudnnFindConvolutionBackwardFilterAlgorithmEx:
        fn(_, _, _, _, _, _, _, _, _, count: Pointer<i32>, first: Pointer<Performance>)
        => first.set(BEST).and(count.set(1));

    cudnnDropoutGetStatesSize: fn(_, out: Pointer<usize>) => out.set(0);
    cudnnGetBatchNormalizationTrainingExReserveSpaceSize, cudnnGetCTCLossWorkspaceSize_v8:
        fn(_, _, _, _, _, out: Pointer<usize>) => out.set(0);
    cudnnGetConvolutionForwardWorkspaceSize, cudnnGetConvolutionBackwardDataWorkspaceSize,
    cudnnGetConvolutionBackwardFilterWorkspaceSize: fn(_, _, _, _, _, _, out: Pointer<usize>)
        => out.set(0);
    cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, cudnnGetCTCLossWorkspaceSize:
        fn(_, _, _, _, _, _, _, _, out: Pointer<usize>) => out.set(0);
    cudnnGetBatchNormalizationBackwardExWorkspaceSize:
        fn(_, _, _, _, _, _, _, _, _, _, out: Pointer<usize>) => out.set(0);
    cudnnGetRNNTempSpaceSizes: fn(_, _, _, _, work: Pointer<usize>, reserve: Pointer<usize>) => {
        reserve.offer(0);
        work.set(0)
    };

    cudnnSetDropoutDescriptor, cudnnRestoreDropoutDescriptor: fn(_, session: Session)
        => session.get().map(drop);
    cudnnGetRNNWeightSpaceSize: fn(_, network: Passed, out: Pointer<u64>)
        => out.set(Network::read(network)?.bytes());
    cudnnGetRNNWeightParams: fn(
        _, network: Passed, layer: i32, _, space: Address, id: i32, matrix: Passed,
        matrix_at: Pointer<Address>, bias: Passed, bias_at: Pointer<Address>
    ) => {
        let network = Network::read(network)?;
        matrix_at.offer(network.describe(Part::Matrix, layer, id, space, matrix)?);
        bias_at.offer(network.describe(Part::Bias, layer, id, space, bias)?);
        Ok(())
    };
}

library! {
    EXECUTION_FAILED;
    cudnnBackendExecute, cudnnConvolutionForward, cudnnConvolutionBiasActivationForward,
    cudnnConvolutionBackwardData, cudnnConvolutionBackwardFilter, cudnnPoolingForward,
    cudnnBatchNormalizationForwardInference, cudnnBatchNormalizationForwardTrainingEx,
    cudnnBatchNormalizationBackwardEx, cudnnRNNForward, cudnnRNNBackwardData_v8,
    cudnnRNNBackwardWeights_v8, cudnnCTCLoss, cudnnCTCLoss_v8, cudnnSpatialTfGridGeneratorForward,
    cudnnSpatialTfGridGeneratorBackward, cudnnSpatialTfSamplerForward, cudnnSpatialTfSamplerBackward:
        fn(session: Session) => session.compute();
}

/// A caller that asks for descriptors passes its own to be filled, so only their number is stored.
fn attribute(name: u32, kind: u32, room: i64, count: Pointer<i64>, first: Pointer<i64>) -> Result {
    const HEURISTIC_RESULTS: u32 = 202;
    const CONFIGURED_ENGINE: u32 = 300;
    const ENGINE_COUNT: u32 = 802;
    const INT64: u32 = 3;
    const INT32: u32 = 23;
    let is_single =
        matches!(kind, INT64 | INT32) || matches!(name, HEURISTIC_RESULTS | CONFIGURED_ENGINE);
    count.offer(is_single.into());
    match kind {
        INT64 if room > 0 => first.set((name == ENGINE_COUNT).into()),
        INT32 if room > 0 => first.cast().set(0i32),
        _ => Ok(()),
    }
}
