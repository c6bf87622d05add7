//! What a rule concludes, before it is put into words.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::growth::Growth;
use super::oom::{Cache, Death, Diagnosis, Victim};
use super::{Blind, Leftovers, Reason};
use crate::ledger::{DeviceId, ProcessId, SpanId, StackRef};
use crate::units::Bytes;
use crate::views::kv_caches::Blockage;

#[derive(Clone, Debug)]
pub struct Finding {
    pub reason: Reason,
    pub bytes: Bytes,
    pub span: Option<SpanId>,
    pub process: Option<ProcessId>,
    pub device: Option<DeviceId>,
    pub stack: StackRef,
    pub evidence: Evidence,
    /// The failures that the finding's memory caused, or that have the same cause.
    pub victims: Vec<Victim>,
}

/// What is particular to each sort of finding.
#[derive(Clone, Debug)]
pub enum Evidence {
    /// Blocks that outlived their span.
    Leftovers(Box<Leftovers>),
    /// Allocations that `holder` kept after the end of the run.
    Survivor {
        holder: ProcessId,
        allocations: u64,
    },
    /// The process had ended, and the GPU had its memory back that long after the span's end.
    SlowReturn {
        delay: Option<Duration>,
    },
    Context,
    IdleCache,
    /// The process's cache sat idle while `victim` was refused that much.
    Starving {
        victim: ProcessId,
        wanted: Bytes,
    },
    OverLimit {
        limit: Bytes,
    },
    Growth(Box<Growth>),
    Oom(Box<Diagnosis>),
    /// The refused request was not for any one GPU.
    HostOom {
        fixture: Option<Arc<str>>,
        death: Option<Death>,
    },
    Fragmented(Box<Cache>),
    /// That many allocations failed after those that are listed.
    MoreOoms(u64),
    PoolFull(Blockage),
    /// A process from outside the run.
    Foreign {
        pid: u32,
        name: String,
    },
    Blind(Blind),
}

impl Finding {
    pub fn new(reason: Reason, evidence: Evidence) -> Self {
        let (bytes, span, process, device, stack, victims) = Default::default();
        Self { reason, bytes, span, process, device, stack, evidence, victims }
    }

    pub fn fails(&self) -> bool {
        self.reason.fails() || self.death().is_some()
    }

    /// For an `oom` that its process died of.
    pub fn death(&self) -> Option<Death> {
        match &self.evidence {
            Evidence::Oom(oom) => oom.death,
            Evidence::HostOom { death, .. } => *death,
            _ => None,
        }
    }

    pub fn leftovers(&self) -> Option<&Leftovers> {
        if let Evidence::Leftovers(left) = &self.evidence { Some(left) } else { None }
    }

    pub fn growth(&self) -> Option<&Growth> {
        if let Evidence::Growth(growth) = &self.evidence { Some(growth) } else { None }
    }

    pub fn oom(&self) -> Option<&Diagnosis> {
        if let Evidence::Oom(oom) = &self.evidence { Some(oom) } else { None }
    }

    /// The processes that keep the finding's memory alive, and how much each of them holds.
    pub fn holders(&self) -> BTreeMap<ProcessId, Bytes> {
        let only = match &self.evidence {
            Evidence::Leftovers(left) => return left.holders.clone(),
            Evidence::Survivor { holder, .. } => Some(*holder),
            Evidence::Growth(_)
            | Evidence::SlowReturn { .. }
            | Evidence::IdleCache
            | Evidence::Starving { .. } => self.process,
            _ => None,
        };
        only.map(|holder| (holder, self.bytes)).into_iter().collect()
    }
}
