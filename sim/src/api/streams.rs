//! Calls on streams, events and captures.

use crate::args::{In, Out};
use crate::driver::{Driver, Handle, Ordinal, Ticket};
use crate::status::{Result, Status, require};

type HostFunction = Option<extern "C" fn(u64)>;
type StreamCallback = Option<extern "C" fn(Handle, i32, u64)>;

calls! {
    with d;
    cuStreamCreate @ 2000 fn(out: Out<Handle>, flags: u32)
        => out.fill(|| d.create_stream(0, flags, 0));
    cuStreamCreateWithPriority @ 5050 fn(out: Out<Handle>, flags: u32, priority: i32)
        => out.fill(|| d.create_stream(0, flags, priority));
    cuStreamDestroy @ 2000, cuStreamDestroy_v2 @ 4000 fn(stream: Handle)
        => d.destroy_stream(stream);
    cuStreamQuery @ 2000, cuStreamQuery_ptsz @ 7000 fn(stream: Handle) => d.query_stream(stream);
    cuStreamSynchronize @ 2000, cuStreamSynchronize_ptsz @ 7000 fn(stream: Handle)
        => d.synchronize_stream(stream);
    cuStreamGetFlags @ 5050, cuStreamGetFlags_ptsz @ 7000 fn(stream: Handle, out: Out<u32>)
        => out.set(d.stream(stream)?.flags);
    cuStreamGetPriority @ 5050, cuStreamGetPriority_ptsz @ 7000 fn(stream: Handle, out: Out<i32>)
        => out.set(d.stream(stream)?.priority);
    cuStreamGetId @ 12000, cuStreamGetId_ptsz @ 12000 fn(stream: Handle, out: Out<u64>)
        => out.set(d.stream(stream)?.id());
    cuStreamGetDevice @ 12080, cuStreamGetDevice_ptsz @ 12080 fn(stream: Handle, out: Out<Ordinal>)
        => out.set(d.stream(stream)?.context.device);
    cuStreamGetCtx @ 9020, cuStreamGetCtx_ptsz @ 9020 fn(stream: Handle, out: Out<Handle>)
        => out.set(d.stream(stream)?.context.handle);
    cuStreamGetCtx_v2 @ 12050, cuStreamGetCtx_v2_ptsz @ 12050
        fn(stream: Handle, out: Out<Handle>, green: Out<Handle>) => {
        let context = d.stream(stream)?.context;
        green.offer(d.green_context(context.handle).unwrap_or(0));
        out.set(context.owner)
    };
    cuStreamGetGreenCtx @ 12040 fn(stream: Handle, out: Out<Handle>)
        => out.set(d.green_context(d.stream(stream)?.context.handle).unwrap_or(0));
    cuStreamWaitEvent @ 3020, cuStreamWaitEvent_ptsz @ 7000
        fn(stream: Handle, event: Handle, flags: u32)
        => d.wait_for_event(stream, event, flags);
    cuLaunchHostFunc @ 10000, cuLaunchHostFunc_ptsz @ 10000,
    cuLaunchHostFunc_v2 @ 13010, cuLaunchHostFunc_v2_ptsz @ 13010
        fn(stream: Handle, function: HostFunction, data: u64) => {
        let function = function.ok_or(Status::INVALID_VALUE)?;
        d.call_on_host(stream, move || function(data))
    };
    cuStreamAddCallback @ 5000, cuStreamAddCallback_ptsz @ 7000
        fn(stream: Handle, function: StreamCallback, data: u64, _flags: u32) => {
        let function = function.ok_or(Status::INVALID_VALUE)?;
        d.uncaptured_stream(stream)?;
        d.call_on_host(stream, move || function(stream, 0, data))
    };

    cuEventCreate @ 2000 fn(out: Out<Handle>, flags: u32) => out.fill(|| d.create_event(flags));
    cuEventDestroy @ 2000, cuEventDestroy_v2 @ 4000 fn(event: Handle) => d.destroy_event(event);
    cuEventRecord @ 2000, cuEventRecord_ptsz @ 7000 fn(event: Handle, stream: Handle)
        => d.record_event(event, stream, 0);
    cuEventRecordWithFlags @ 11010, cuEventRecordWithFlags_ptsz @ 11010
        fn(event: Handle, stream: Handle, flags: u32)
        => d.record_event(event, stream, flags);
    cuEventQuery @ 2000 fn(event: Handle) => d.query_event(event);
    cuEventSynchronize @ 2000 fn(event: Handle) => d.synchronize_event(event);
    cuEventElapsedTime @ 2000, cuEventElapsedTime_v2 @ 12080
        fn(out: Out<f32>, start: Handle, end: Handle)
        => out.set(d.milliseconds_between(start, end)?);
    cuIpcGetEventHandle @ 4010 fn(out: Out<Ticket>, event: Handle) => out.set(d.export_event(event)?);
    cuIpcOpenEventHandle @ 4010 fn(out: Out<Handle>, ticket: Ticket)
        => out.fill(|| d.open_event(ticket));

    cuStreamBeginCapture @ 10000, cuStreamBeginCapture_ptsz @ 10000 fn(stream: Handle)
        => d.begin_capture(stream, 0, None, Vec::new());
    cuStreamBeginCapture_v2 @ 10010, cuStreamBeginCapture_v2_ptsz @ 10010
        fn(stream: Handle, mode: u32)
        => d.begin_capture(stream, mode, None, Vec::new());
    cuStreamBeginCaptureToGraph @ 12030, cuStreamBeginCaptureToGraph_ptsz @ 12030
        fn(stream: Handle, graph: Handle, after: In<Handle>, _edges: u64, count: usize, mode: u32)
        => d.begin_capture(stream, mode, Some(graph), after.list(count)?);
    cuStreamEndCapture @ 10000, cuStreamEndCapture_ptsz @ 10000
        fn(stream: Handle, out: Out<Handle>) => {
        let graph = d.end_capture(stream);
        out.offer(graph.unwrap_or(0));
        graph.map(drop)
    };
    cuThreadExchangeStreamCaptureMode @ 10010 fn(mode: Out<u32>)
        => mode.set(d.exchange_capture_mode(mode.get()?)?);
    cuStreamIsCapturing @ 10000, cuStreamIsCapturing_ptsz @ 10000
        fn(stream: Handle, status: Out<u32>)
        => capture_info(d, stream, status).map(drop);
    cuStreamGetCaptureInfo @ 10010, cuStreamGetCaptureInfo_ptsz @ 10010
        fn(stream: Handle, status: Out<u32>, id: Out<u64>)
        => capture_info(d, stream, status).map(|info| id.offer(info.id));
    cuStreamGetCaptureInfo_v2 @ 11030, cuStreamGetCaptureInfo_v2_ptsz @ 11030
        fn(
            stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, tail: Out<u64>,
            count: Out<usize>
        )
        => capture_info(d, stream, status).map(|info| info.offer(id, graph, tail, count));
    cuStreamGetCaptureInfo_v3 @ 12030, cuStreamGetCaptureInfo_v3_ptsz @ 12030 fn(
        stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, tail: Out<u64>,
        edges: Out<u64>, count: Out<usize>
    ) => {
        let info = capture_info(d, stream, status)?;
        require(info.tail.len() <= DEFAULT_EDGES.len(), Status::NOT_SUPPORTED)?;
        edges.offer(DEFAULT_EDGES.as_ptr() as u64);
        info.offer(id, graph, tail, count);
        Ok(())
    };
}

/// Every edge has the default `CUgraphEdgeData`, which is all zeroes.
static DEFAULT_EDGES: [u64; 256] = [0; 256];

#[derive(Default)]
struct CaptureInfo<'a> {
    id: u64,
    graph: Handle,
    tail: &'a [Handle],
}

impl CaptureInfo<'_> {
    fn offer(&self, id: Out<u64>, graph: Out<Handle>, tail: Out<u64>, count: Out<usize>) {
        id.offer(self.id);
        graph.offer(self.graph);
        tail.offer(if self.tail.is_empty() { 0 } else { self.tail.as_ptr() as u64 });
        count.offer(self.tail.len());
    }
}

fn capture_info(driver: &Driver, stream: Handle, status: Out<u32>) -> Result<CaptureInfo<'_>> {
    let stream = driver.stream(stream)?;
    let capture = driver.capture_of(&stream)?;
    status.set(capture.map_or(0, |capture| 1 + u32::from(capture.invalidated)))?;
    let info = capture.map(|it| CaptureInfo { id: it.id, graph: it.graph, tail: it.tail(&stream) });
    Ok(info.unwrap_or_default())
}
