//! Events. They matter to memory only as points of synchronisation, and as the edges of a capture.

use super::graph::{EVENT_RECORD_NODE, EVENT_WAIT_NODE};
use super::{Driver, Handle};
use crate::status::{Result, Status, valid};
use std::time::Instant;

/// `CU_EVENT_INTERPROCESS`, and `CU_EVENT_DISABLE_TIMING`, which must go with it.
pub const SHAREABLE: u32 = 4 | 2;
/// `CU_EVENT_RECORD_EXTERNAL` and `CU_EVENT_WAIT_EXTERNAL`. During a capture, the call becomes a node
/// of the graph and no edge, so streams outside the graph can use the event too.
const EXTERNAL: u32 = 1;

enum Record {
    Never,
    At(Instant),
    Captured { capture: u64, nodes: Vec<Handle> },
}

pub struct Event {
    pub context: Handle,
    pub flags: u32,
    record: Record,
}

impl Driver {
    pub fn create_event(&mut self, flags: u32) -> Result<Handle> {
        let context = self.current()?.owner;
        valid(flags < 8)?;
        Ok(self.events.insert(Event { context, flags, record: Record::Never }))
    }

    pub fn destroy_event(&mut self, event: Handle) -> Result {
        self.events.remove(event).map(drop)
    }

    pub fn record_event(&mut self, event: Handle, stream: Handle, flags: u32) -> Result {
        if flags == EXTERNAL {
            self.add_event_node(event, stream, EVENT_RECORD_NODE)?;
            self.events.get_mut(event)?.record = Record::At(Instant::now());
            return Ok(());
        }
        let stream = self.stream(stream)?;
        let record = match self.capture_for_work(&stream)?.map(|index| &self.captures[index]) {
            Some(capture) => {
                Record::Captured { capture: capture.id, nodes: capture.tail(&stream).to_vec() }
            }
            None => Record::At(Instant::now()),
        };
        self.events.get_mut(event)?.record = record;
        Ok(())
    }

    pub fn wait_for_event(&mut self, stream: Handle, event: Handle, flags: u32) -> Result {
        if flags == EXTERNAL {
            return self.add_event_node(event, stream, EVENT_WAIT_NODE);
        }
        let stream = self.stream(stream)?;
        let own = self.capture_for_work(&stream)?;
        match &self.events.get(event)?.record {
            Record::Captured { capture, nodes } => {
                self.join_capture(*capture, &stream, &nodes.clone())
            }
            Record::At(_) => self.invalidate_if_some(own, Status::STREAM_CAPTURE_ISOLATION),
            Record::Never => Ok(()),
        }
    }

    /// It is an error outside a capture.
    fn add_event_node(&mut self, event: Handle, stream: Handle, node_type: u32) -> Result {
        self.events.get(event)?;
        valid(self.record_if_capturing(stream, node_type)?)
    }

    pub fn query_event(&mut self, event: Handle) -> Result {
        if let Record::Captured { capture, .. } = self.events.get(event)?.record {
            self.invalidate_captures(|it| it.id == capture, Status::CAPTURED_EVENT)?;
        }
        self.forbid_during_capture()
    }

    pub fn synchronize_event(&mut self, event: Handle) -> Result {
        self.query_event(event)?;
        self.release_pools_to_threshold();
        Ok(())
    }

    pub fn milliseconds_between(&self, start: Handle, end: Handle) -> Result<f32> {
        match (&self.events.get(start)?.record, &self.events.get(end)?.record) {
            (Record::At(start), Record::At(end)) => Ok((*end - *start).as_secs_f32() * 1000.0),
            _ => Err(Status::INVALID_HANDLE),
        }
    }
}
