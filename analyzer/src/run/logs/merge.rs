//! Merges the logs' records by time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::mpsc::sync_channel;

use anyhow::Result;
use gputrace_format::{Ending, Observation, Record, Routine, Time};

use super::progress::Progress;
use super::{Log, Logs};
use crate::run::{Event, Identity, LogId, secrets};

/// How many records are handed over at a time, and how many such parcels may wait.
const PARCEL: usize = 16_384;
const PARCELS: usize = 2;

/// The time of each log's next record.
type Heads = BinaryHeap<Reverse<(Time, LogId)>>;

/// Records of several logs, in the order of their times.
#[derive(Default)]
struct Parcel {
    steps: Vec<(LogId, Step)>,
    /// What the steps of that name take, one after another.
    routine: Vec<(Time, Routine)>,
}

enum Step {
    Record((Time, Record)),
    /// That many records.
    Routine(usize),
    End(Ending),
}

impl Parcel {
    fn room(&self) -> usize {
        PARCEL.saturating_sub(self.steps.len() + self.routine.len())
    }

    fn deliver(&self, take: &mut impl FnMut(Event)) {
        let mut routine = &self.routine[..];
        for &(log, ref step) in &self.steps {
            take(match step {
                Step::Record(timed) => Event::Records(log, std::slice::from_ref(timed)),
                Step::Routine(count) => {
                    Event::Routine(log, routine.split_off(..*count).unwrap_or_default())
                }
                Step::End(ending) => Event::End(log, ending.clone()),
            });
        }
    }
}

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
    /// Passes on the records up to `limit`, of logs that will not be read again. They are decoded on
    /// another thread.
    pub fn read_all(&mut self, limit: Time, take: &mut impl FnMut(Event)) -> Result<()> {
        self.discover(take)?;
        let mut heads = self.heads(|_| false, take);
        let ((sender, full), (returner, used)) = (sync_channel(PARCELS), sync_channel(PARCELS + 2));
        std::thread::scope(|scope| {
            let logs = &mut *self;
            std::thread::Builder::new().spawn_scoped(scope, move || {
                let mut progress = Progress::new(logs.bytes_left());
                while !heads.is_empty() {
                    let mut parcel = used.try_recv().unwrap_or_default();
                    logs.merge(&mut heads, limit, &mut parcel);
                    if sender.send(parcel).is_err() {
                        return;
                    }
                    progress.show(logs.bytes_left());
                }
            })?;
            for parcel in full {
                parcel.deliver(take);
                let _ = returner.send(parcel);
            }
            std::io::Result::Ok(())
        })?;
        self.note_absent(take);
        Ok(())
    }

    fn bytes_left(&self) -> u64 {
        self.open.values().map(|log| log.reader.bytes_left()).fold(0, u64::saturating_add)
    }

    /// Passes on the records up to `limit`. `lives` says whether a log's writer may still append.
    pub fn read_until(
        &mut self,
        limit: Time,
        take: &mut impl FnMut(Event),
        lives: impl Fn(Option<Identity>) -> bool,
    ) {
        let (mut heads, mut parcel) = (self.heads(lives, take), Parcel::default());
        while !heads.is_empty() {
            self.merge(&mut heads, limit, &mut parcel);
            parcel.deliver(take);
        }
    }

    fn heads(
        &mut self,
        lives: impl Fn(Option<Identity>) -> bool,
        take: &mut impl FnMut(Event),
    ) -> Heads {
        if let Some(past) = &mut self.past {
            past.replay(&mut |event| {
                if let Event::Records(_, [(_, Record::Observation(Observation::Log(name)))]) = event
                {
                    self.expected.insert(name.clone());
                }
                take(event)
            });
        }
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

    /// Fills the parcel anew. It leaves no heads once it has reached `limit`.
    fn merge(&mut self, heads: &mut Heads, limit: Time, parcel: &mut Parcel) {
        parcel.steps.clear();
        parcel.routine.clear();
        while parcel.room() > 0
            && let Some(Reverse((_, id))) = heads.pop()
            && let Some(log) = self.open.get_mut(&id)
        {
            // A log mostly has many records in a row.
            let rival = heads.peek().map_or((limit, id), |Reverse(head)| *head);
            let until = Time(rival.0.0.saturating_sub((id > rival.1).into())).min(limit);
            let is_first = |time| (time, id) <= rival && time <= limit;
            let next = loop {
                match log.peek() {
                    Ok(Some(time)) if parcel.room() > 0 && is_first(time) => {}
                    next => break next,
                }
                let Some((time, mut record)) = log.next.take() else { continue };
                match &mut record {
                    Record::Memory(_) => {}
                    Record::Observation(Observation::Log(name)) => {
                        _ = self.expected.insert(name.clone())
                    }
                    record => _ = secrets::mask(record),
                }
                parcel.steps.push((id, Step::Record((time, record))));
                let (before, room) = (parcel.routine.len(), parcel.room());
                log.reader.read_routine(&mut parcel.routine, room, until);
                if let count @ 1.. = parcel.routine.len() - before {
                    parcel.steps.push((id, Step::Routine(count)));
                }
            };
            match next {
                Ok(Some(time)) if time <= limit => heads.push(Reverse((time, id))),
                Ok(_) => {}
                Err(ending) => {
                    self.open.remove(&id);
                    parcel.steps.push((id, Step::End(ending)));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use gputrace_format::{Key, Memory, TensorEvent, Writer};

    use super::*;

    /// One log has tensors between its frees, and the logs take turns in stretches of many lengths.
    #[test]
    fn records_come_in_the_order_of_their_times_across_parcels() {
        let folder = tempfile::tempdir().unwrap();
        let writers = ["a.gtlog", "b.gtlog"].map(|name| {
            let start = Record::Start(Box::default());
            Writer::create(&folder.path().join(name), 64 << 20, &start).unwrap()
        });
        let (mut chance, began, mut written) =
            (fastrand::Rng::with_seed(1), Time::now(), Vec::new());
        while written.len() < 10 * PARCEL {
            let (log, is_tensor, longest) =
                (chance.usize(..2), chance.bool(), 1 << chance.u32(..15));
            for _ in 0..chance.usize(1..=longest) {
                let address = written.len() as u64;
                let time = Time(began.0 + address);
                let tensor = TensorEvent { address, bytes: 0, device: 0, origin: None };
                let memory = if is_tensor && log == 1 {
                    writers[log].append_tensor_at(tensor, || time).unwrap();
                    tensor.memory()
                } else {
                    let memory = Memory::Release { key: Key::Pointer(address) };
                    writers[log].append(time, &Record::Memory(memory.clone()));
                    memory
                };
                written.push((LogId(log), time, memory));
            }
        }
        written.truncate(9 * PARCEL);
        let (limit, mut read, mut routine) = (written[written.len() - 1].1, Vec::new(), 0);
        let mut take = |event: Event| match event {
            Event::Records(log, [(time, Record::Memory(it))]) => {
                read.push((log, *time, it.clone()))
            }
            Event::Routine(log, records) => {
                routine += records.len();
                read.extend(records.iter().map(|(time, it)| (log, *time, it.memory())));
            }
            _ => {}
        };
        Logs::new(folder.path()).read_all(limit, &mut take).unwrap();
        assert!(read == written, "{} records were read, of {}", read.len(), written.len());
        assert!(routine > read.len() / 2);
    }
}
