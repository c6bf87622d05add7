//! Merges the logs' records by time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::mpsc::sync_channel;

use anyhow::Result;
use gputrace_format::{Ending, Time};

use super::progress::Progress;
use super::{Log, Logs};
use crate::ledger::{Event, Identity, Ledger, LogId};
use crate::run::secrets;

/// How many events go to the ledger at a time, and how many such parcels may wait for it.
const PARCEL: usize = 1024;
const PARCELS: usize = 8;

/// The time of each log's next record.
type Heads = BinaryHeap<Reverse<(Time, LogId)>>;

impl Log {
    /// The time of its next record, if it has one yet.
    #[inline]
    fn peek(&mut self) -> Result<Option<Time>, Ending> {
        if self.next.is_none() {
            match self.reader.read() {
                Ok(next) => self.next = Some(next),
                Err(Ending::Whole) if self.is_live => {}
                Err(ending) => return Err(ending),
            }
        }
        Ok(self.next.as_ref().map(|(time, _)| *time))
    }
}

impl Logs {
    /// Applies the records up to `limit`, of logs that will not be read again. They are decoded on
    /// another thread.
    pub fn read_all(&mut self, limit: Time, ledger: &mut Ledger) -> Result<()> {
        self.discover(ledger)?;
        let (sender, parcels) = sync_channel(PARCELS);
        std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, move || {
                let (mut progress, mut parcel) = (Progress::new(self.bytes_left()), Vec::new());
                let mut heads = self.heads(|_| false, &mut |event| parcel.push(event));
                while !heads.is_empty() || !parcel.is_empty() {
                    self.merge(&mut heads, limit, PARCEL, &mut |event| parcel.push(event));
                    let full = std::mem::replace(&mut parcel, Vec::with_capacity(PARCEL));
                    if sender.send(full).is_err() {
                        return;
                    }
                    progress.show(self.bytes_left());
                }
            })?;
            parcels.into_iter().flatten().for_each(|event| ledger.apply(event));
            Ok(())
        })
    }

    fn bytes_left(&self) -> u64 {
        self.open.values().map(|log| log.reader.bytes_left()).fold(0, u64::saturating_add)
    }

    /// Applies the records up to `limit`. `lives` says whether a log's writer may still append.
    pub fn read_until(
        &mut self,
        limit: Time,
        ledger: &mut Ledger,
        lives: impl Fn(Option<Identity>) -> bool,
    ) {
        let mut apply = |event| ledger.apply(event);
        let mut heads = self.heads(lives, &mut apply);
        self.merge(&mut heads, limit, usize::MAX, &mut apply);
    }

    fn heads(
        &mut self,
        lives: impl Fn(Option<Identity>) -> bool,
        take: &mut impl FnMut(Event),
    ) -> Heads {
        let mut heads = Heads::new();
        self.open.retain(|&id, log| {
            if log.is_live {
                log.is_live = lives(log.writer);
                // A header that cannot be read again shows as damage at the next read.
                let _ = log.reader.resume(log.is_live);
            }
            let next = log.peek().map_err(|ending| take(Event::End(id, ending)));
            next.map(|time| heads.extend(time.map(|time| Reverse((time, id))))).is_ok()
        });
        heads
    }

    /// Passes on at most `count` records. It leaves no heads once it has reached `limit`.
    fn merge(
        &mut self,
        heads: &mut Heads,
        limit: Time,
        mut count: usize,
        take: &mut impl FnMut(Event),
    ) {
        while count > 0
            && let Some(Reverse((_, id))) = heads.pop()
            && let Some(log) = self.open.get_mut(&id)
        {
            // A log mostly has many records in a row.
            let rival = heads.peek().map_or((limit, id), |Reverse(head)| *head);
            let is_first = |time| (time, id) <= rival && time <= limit;
            let next = loop {
                match log.peek() {
                    Ok(Some(time)) if count > 0 && is_first(time) => count -= 1,
                    next => break next,
                }
                if let Some((time, mut record)) = log.next.take() {
                    secrets::mask(&mut record);
                    take(Event::Record(id, time, record));
                }
            };
            match next {
                Ok(time) => {
                    heads.extend(time.filter(|time| *time <= limit).map(|time| Reverse((time, id))))
                }
                Err(ending) => {
                    self.open.remove(&id);
                    take(Event::End(id, ending));
                }
            }
        }
    }
}
