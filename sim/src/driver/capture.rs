//! Stream capture, and the calls that invalidate one.

use super::graph::Operation;
use super::stream::{Stream, StreamKey};
use super::{Driver, Handle, thread};
use crate::status::{Result, Status, require, valid};
use std::collections::BTreeMap;

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

pub struct Capture {
    pub id: u64,
    pub graph: Handle,
    pub context: Handle,
    pub origin: StreamKey,
    pub invalidated: bool,
    /// The streams that take part, each with the nodes that its next one will depend on.
    tails: BTreeMap<StreamKey, Vec<Handle>>,
    blocks_legacy_stream: bool,
    owns_graph: bool,
    mode: u32,
    thread: u64,
}

impl Capture {
    pub fn tail(&self, stream: &Stream) -> &[Handle] {
        self.tails.get(&stream.key).map_or(&[], Vec::as_slice)
    }

    fn conflicts_with(&self, stream: &Stream) -> bool {
        let legacy = stream.key == StreamKey::Legacy;
        legacy && self.blocks_legacy_stream && self.context == stream.context.owner
    }
}

impl Driver {
    /// Captures into `graph`, after the nodes `tail`, or else into a new graph.
    pub fn begin_capture(
        &mut self,
        stream: Handle,
        mode: u32,
        graph: Option<Handle>,
        tail: Vec<Handle>,
    ) -> Result {
        let stream = self.stream(stream)?;
        valid(mode <= RELAXED && graph.is_none_or(|graph| self.graphs.get(graph).is_ok()))?;
        require(stream.key != StreamKey::Legacy, Status::STREAM_CAPTURE_UNSUPPORTED)?;
        require(self.capture_index(&stream).is_none(), Status::ILLEGAL_STATE)?;
        let capture = Capture {
            id: self.next_id(),
            graph: graph.unwrap_or_else(|| self.create_graph()),
            context: stream.context.owner,
            origin: stream.key,
            invalidated: false,
            tails: BTreeMap::from([(stream.key, tail)]),
            blocks_legacy_stream: stream.waits_for_legacy_stream(),
            owns_graph: graph.is_none(),
            mode,
            thread: thread::serial(),
        };
        self.captures.push(capture);
        Ok(())
    }

    pub fn end_capture(&mut self, stream: Handle) -> Result<Handle> {
        let stream = self.stream(stream)?;
        let index = self.capture_index(&stream).ok_or(Status::ILLEGAL_STATE)?;
        if self.captures[index].origin != stream.key {
            self.invalidate_if_some(Some(index), Status::STREAM_CAPTURE_UNMATCHED)?;
        }
        let capture = self.captures.remove(index);
        let joined = self.with_ancestors(capture.tail(&stream));
        let problem = if capture.mode != RELAXED && capture.thread != thread::serial() {
            Status::STREAM_CAPTURE_WRONG_THREAD
        } else if capture.invalidated {
            Status::STREAM_CAPTURE_INVALIDATED
        } else if !capture.tails.values().flatten().all(|node| joined.contains(node)) {
            Status::STREAM_CAPTURE_UNJOINED
        } else {
            return Ok(capture.graph);
        };
        if capture.owns_graph {
            self.destroy_graph(capture.graph)?;
        }
        Err(problem)
    }

    fn capture_index(&self, stream: &Stream) -> Option<usize> {
        self.captures.iter().position(|capture| capture.tails.contains_key(&stream.key))
    }

    /// A question, which invalidates nothing.
    pub fn capture_of(&self, stream: &Stream) -> Result<Option<&Capture>> {
        let conflict = self.captures.iter().any(|capture| capture.conflicts_with(stream));
        require(!conflict, Status::STREAM_CAPTURE_IMPLICIT)?;
        Ok(self.capture_index(stream).map(|index| &self.captures[index]))
    }

    /// The capture that work in this stream goes to, if any.
    pub(super) fn capture_for_work(&mut self, stream: &Stream) -> Result<Option<usize>> {
        self.invalidate_captures(|it| it.conflicts_with(stream), Status::STREAM_CAPTURE_IMPLICIT)?;
        let index = self.capture_index(stream);
        let invalidated = index.is_some_and(|index| self.captures[index].invalidated);
        require(!invalidated, Status::STREAM_CAPTURE_INVALIDATED).map(|()| index)
    }

    pub(super) fn record(&mut self, index: usize, stream: &Stream, operation: Operation) -> Result {
        let capture = &self.captures[index];
        let node = self.add_node(capture.graph, capture.tail(stream).to_vec(), operation);
        let capture = &mut self.captures[index];
        let node = node.inspect_err(|_| capture.invalidated = true)?;
        capture.tails.insert(stream.key, vec![node]);
        Ok(())
    }

    /// Submits work that has no effect on memory. Tells whether it was captured.
    pub fn record_if_capturing(&mut self, stream: Handle, node_type: u32) -> Result<bool> {
        let stream = self.stream(stream)?;
        let Some(index) = self.capture_for_work(&stream)? else { return Ok(false) };
        self.record(index, &stream, Operation::Inert(node_type)).map(|()| true)
    }

    pub(super) fn join_capture(&mut self, id: u64, stream: &Stream, nodes: &[Handle]) -> Result {
        let index = self.captures.iter().position(|capture| capture.id == id);
        let index = index.ok_or(Status::INVALID_VALUE)?;
        let other = self.capture_index(stream).filter(|&own| own != index);
        self.invalidate_if_some(other, Status::STREAM_CAPTURE_MERGE)?;
        let legacy = (stream.key == StreamKey::Legacy).then_some(index);
        self.invalidate_if_some(legacy, Status::STREAM_CAPTURE_IMPLICIT)?;
        let capture = &mut self.captures[index];
        capture.blocks_legacy_stream |= stream.waits_for_legacy_stream();
        let tail = capture.tails.entry(stream.key).or_default();
        tail.retain(|node| !nodes.contains(node));
        tail.extend(nodes);
        Ok(())
    }

    /// Guards a call that a replay of the graph would miss.
    pub(super) fn forbid_during_capture(&mut self) -> Result {
        if self.captures.is_empty() {
            return Ok(());
        }
        let (mode, thread) = (thread::CAPTURE_MODE.get(), thread::serial());
        let forbids = |capture: &Capture| match capture.thread == thread {
            true => mode != RELAXED && capture.mode != RELAXED,
            false => mode == GLOBAL && capture.mode == GLOBAL,
        };
        self.invalidate_captures(forbids, Status::STREAM_CAPTURE_UNSUPPORTED)
    }

    /// Fails with `status` if any capture is hit.
    pub(super) fn invalidate_captures(
        &mut self,
        hit: impl Fn(&Capture) -> bool,
        status: Status,
    ) -> Result {
        let mut result = Ok(());
        for capture in self.captures.iter_mut().filter(|capture| hit(capture)) {
            capture.invalidated = true;
            result = Err(status);
        }
        result
    }

    pub(super) fn invalidate_if_some(&mut self, index: Option<usize>, status: Status) -> Result {
        let id = index.map(|index| self.captures[index].id);
        self.invalidate_captures(|capture| Some(capture.id) == id, status)
    }

    pub fn exchange_capture_mode(&self, mode: u32) -> Result<u32> {
        valid(mode <= RELAXED).map(|()| thread::CAPTURE_MODE.replace(mode))
    }
}
