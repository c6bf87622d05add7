//! Calls that are not modelled, but without which a client takes the driver to be too old to start.

use crate::status::Status;

calls! {
    with d;
    cuGraphNodeFindInClone @ 10000, cuGraphNodeSetParams @ 12020, cuGraphNodeSetParams_v2 @ 13040,
    cuGraphRetainUserObject @ 11030, cuGraphReleaseUserObject @ 11030,
    cuUserObjectCreate @ 11030, cuUserObjectRelease @ 11030,
    cuGraphicsUnmapResources @ 3000, cuGraphicsUnmapResources_ptsz @ 7000,
    cuGraphicsUnregisterResource @ 3000, cuLinkDestroy @ 5050,
    cuStreamWriteValue32 @ 8000, cuStreamWriteValue32_v2 @ 11070,
    cuDevSmResourceSplitByCount @ 12040,
    cuLogsRegisterCallback @ 12090, cuLogsUnregisterCallback @ 12090,
    cuSurfObjectCreate @ 5000, cuSurfObjectDestroy @ 5000,
    cuTexObjectCreate @ 5000, cuTexObjectDestroy @ 5000 fn() => Err(Status::NOT_SUPPORTED);
}
