//! Streams.

use super::context::Active;
use super::graph::HOST_NODE;
use super::{Driver, Handle, thread};
use crate::status::{Result, Status, valid};

const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;
const NON_BLOCKING: u32 = 1;

/// Tells streams apart, which the default streams' handles do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StreamKey {
    Legacy,
    PerThread { context: Handle, thread: u64 },
    Created { id: u64 },
}

#[derive(Clone, Copy)]
pub struct Stream {
    pub key: StreamKey,
    pub context: Active,
    pub flags: u32,
    pub priority: i32,
}

impl Stream {
    pub fn waits_for_legacy_stream(&self) -> bool {
        self.flags & NON_BLOCKING == 0
    }

    pub fn id(&self) -> u64 {
        match self.key {
            StreamKey::Legacy => 1 << 62 | self.context.owner,
            StreamKey::PerThread { thread, .. } => 1 << 63 | thread,
            StreamKey::Created { id } => id,
        }
    }
}

impl Driver {
    /// A null `context` means the current one.
    pub fn create_stream(&mut self, context: Handle, flags: u32, priority: i32) -> Result<Handle> {
        let context = if context == 0 { self.current()? } else { self.active(context)? };
        valid(flags <= NON_BLOCKING)?;
        let key = StreamKey::Created { id: self.next_id() };
        Ok(self.streams.insert(Stream { key, context, flags, priority: priority.clamp(-5, 0) }))
    }

    pub fn destroy_stream(&mut self, handle: Handle) -> Result {
        let key = self.streams.remove(handle)?.key;
        self.captures.retain(|capture| capture.origin != key);
        Ok(())
    }

    pub fn stream(&self, handle: Handle) -> Result<Stream> {
        if handle > PER_THREAD {
            return self.streams.get(handle).copied();
        }
        let context = self.current()?;
        let key = if handle == LEGACY || (handle == 0 && !self.per_thread_stream) {
            StreamKey::Legacy
        } else {
            StreamKey::PerThread { context: context.owner, thread: thread::serial() }
        };
        Ok(Stream { key, context, flags: 0, priority: 0 })
    }

    /// For work that cannot be captured.
    pub fn uncaptured_stream(&mut self, handle: Handle) -> Result<Stream> {
        let stream = self.stream(handle)?;
        if let Some(capture) = self.capture_for_work(&stream)? {
            self.captures[capture].invalidated = true;
            return Err(Status::STREAM_CAPTURE_UNSUPPORTED);
        }
        Ok(stream)
    }

    pub fn query_stream(&mut self, handle: Handle) -> Result {
        self.uncaptured_stream(handle)?;
        self.forbid_during_capture()
    }

    pub fn synchronize_stream(&mut self, handle: Handle) -> Result {
        self.query_stream(handle)?;
        self.release_pools_to_threshold();
        Ok(())
    }

    pub fn call_on_host(&mut self, stream: Handle, function: impl FnOnce() + 'static) -> Result {
        if !self.record_if_capturing(stream, HOST_NODE)? {
            self.callback = Some(Box::new(function));
        }
        Ok(())
    }
}
