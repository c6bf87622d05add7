//! One process as `torch.cuda.memory._snapshot()` would give it. The names are PyTorch's.

mod segments;

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::ledger::{BlockInfo, BlockKind, Process, StackRef};
use crate::report::Builder;
use crate::units::Bytes;
use crate::views::snapshots::BlockEvent;

/// PyTorch's segments for small tensors have this size.
const SMALL: u64 = 2 << 20;
/// `device_traces` has an entry for each number up to the highest.
const MAX_DEVICE: u32 = 255;

/// A `u64` is pickled in nine bytes, and PyTorch's viewer reads at most eight.
#[derive(Clone, Copy)]
struct Number(u64);

impl Serialize for Number {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i64(self.0 as i64)
    }
}

#[derive(Serialize)]
pub struct Snapshot<'a> {
    segments: Vec<Segment<'a>>,
    device_traces: Vec<Vec<Entry<'a>>>,
}

#[derive(Serialize)]
struct Segment<'a> {
    device: u32,
    address: Number,
    total_size: Number,
    allocated_size: Number,
    active_size: Number,
    requested_size: Number,
    stream: u64,
    segment_type: &'static str,
    segment_pool_id: (u64, u64),
    frames: &'a [Frame],
    blocks: Vec<Block<'a>>,
}

#[derive(Serialize)]
struct Block<'a> {
    address: Number,
    size: Number,
    requested_size: Number,
    state: &'static str,
    frames: &'a [Frame],
}

#[derive(Serialize)]
struct Entry<'a> {
    action: &'static str,
    addr: Number,
    size: Number,
    stream: u64,
    time_us: Number,
    frames: &'a [Frame],
}

#[derive(Serialize)]
struct Frame {
    filename: String,
    line: u32,
    name: String,
}

/// Hands `write` the snapshot of that process, or else of the one with the highest peak. Gives what
/// `write` gave, and the name of the process.
pub fn of<T>(
    builder: &Builder,
    pid: Option<u32>,
    write: impl FnOnce(&Snapshot) -> Result<T>,
) -> Result<(T, String)> {
    let ledger = builder.ledger;
    let view = builder.views.snapshots.as_ref().context("the run was read without its blocks")?;
    let peak = |id| ledger.blocks[id].tally.peak;
    let users = ledger.processes.iter().filter(|(id, _)| peak(*id) > Bytes::ZERO);
    let users: Vec<_> = users.collect();
    ensure!(!users.is_empty(), "no process of the run allocated GPU memory");
    let wanted = users.iter().filter(|(_, it)| pid.is_none_or(|pid| it.start.key.pid == pid));
    let &(id, process) = wanted.max_by_key(|(id, _)| peak(*id)).with_context(|| {
        let names: Vec<_> = users.iter().take(20).map(|(_, it)| it.to_string()).collect();
        let names = crate::text::plain(&names.join(", "));
        format!("no process with that pid allocated GPU memory; those that did include {names}")
    })?;

    let (blocks, sees_tensors) =
        (view.last_blocks(ledger, id), ledger.blocks[id].tensors.are_visible());
    let mut stacks = HashMap::new();
    for info in blocks.iter().chain(view.last_events(id).map(|change| &change.info)) {
        stacks.entry(info.stack).or_insert_with(|| frames(builder, info.stack));
    }
    let numbers: HashMap<_, _> =
        builder.devices().into_iter().map(|it| (it.uuid, it.index)).collect();
    let number =
        |info: &BlockInfo| info.device.map_or(0, |it| numbers[&builder.uuid(it)].min(MAX_DEVICE));

    let segments = segments::segments(&blocks, sees_tensors);
    let segments = segments.iter().map(|it| segment(it, number(it.info), &stacks)).collect();
    let highest = numbers.values().max().map_or(0, |highest| MAX_DEVICE.min(*highest));
    let mut device_traces: Vec<_> = (0..=highest).map(|_| Vec::new()).collect();
    for change in view.last_events(id) {
        let entries = entries(change, process, sees_tensors, &stacks[&change.info.stack]);
        device_traces[number(&change.info) as usize].extend(entries);
    }
    Ok((write(&Snapshot { segments, device_traces })?, process.to_string()))
}

/// The frames of native libraries would be most of the file, and the viewer hides many of them.
fn frames(builder: &Builder, stack: StackRef) -> Vec<Frame> {
    let mut frames = builder.symbols.origin(&builder.ledger.stacks, stack).stack;
    if frames.iter().any(|frame| frame.module.is_none() && frame.file.is_some()) {
        frames.retain(|frame| frame.module.is_none() || frame.is_users);
    }
    let frames = frames.into_iter().map(|frame| Frame {
        filename: frame.file.as_ref().or(frame.module.as_ref()).cloned().unwrap_or_default(),
        line: frame.line.unwrap_or(0),
        name: frame.function.clone(),
    });
    frames.collect()
}

fn segment<'a>(
    laid: &segments::Segment,
    device: u32,
    stacks: &'a HashMap<StackRef, Vec<Frame>>,
) -> Segment<'a> {
    let blocks = laid.blocks.iter().map(|block| Block {
        address: Number(block.address),
        size: Number(block.size),
        requested_size: Number(block.size),
        state: if block.user.is_some() { "active_allocated" } else { "inactive" },
        frames: block.user.map_or(&[], |user| &stacks[&user.stack]),
    });
    let used = laid.blocks.iter().filter(|it| it.user.is_some()).map(|block| block.size).sum();
    let total_size = laid.end - laid.info.address;
    Segment {
        device,
        address: Number(laid.info.address),
        total_size: Number(total_size),
        allocated_size: Number(used),
        active_size: Number(used),
        requested_size: Number(used),
        stream: 0,
        segment_type: if total_size <= SMALL { "small" } else { "large" },
        segment_pool_id: (0, 0),
        frames: &stacks[&laid.info.stack],
        blocks: blocks.collect(),
    }
}

fn entries<'a>(
    BlockEvent { at, info, adds }: &BlockEvent,
    process: &Process,
    sees_tensors: bool,
    frames: &'a [Frame],
) -> impl Iterator<Item = Entry<'a>> {
    let is_pool = sees_tensors && info.is_segment();
    let actions: &[&str] = match (info.kind, adds) {
        (BlockKind::Tensor, true) => &["alloc"],
        (BlockKind::Tensor, false) => &["free_requested", "free_completed"],
        (_, true) if is_pool => &["segment_alloc"],
        (_, false) if is_pool => &["segment_free"],
        (_, true) => &["segment_alloc", "alloc"],
        (_, false) => &["free_requested", "free_completed", "segment_free"],
    };
    let time_us = Number(process.start.boot_unix_nanos.saturating_add(at.0) / 1000);
    // No stack is taken at a free.
    let frames = if *adds { frames } else { &[] };
    let (addr, size) = (Number(info.address), Number(info.bytes.0));
    actions.iter().map(move |action| Entry { action, addr, size, stream: 0, time_us, frames })
}
