//! How the logs fit to a run's compacted past: where each goes on, and when a reader has to start again.

use anyhow::{Result, ensure};
use gputrace_format::Bookmark;

use super::past::PastFile;
use super::{Log, Logs, PartsLock};
use crate::run::{Event, LogId, secrets};

impl Logs {
    /// Call as soon as the boot is known, and before any of its logs is taken in.
    pub(super) fn read_past(&mut self, take: &mut impl FnMut(Event)) -> Result<()> {
        let Some(boot) = self.boot.as_ref().filter(|_| self.past.is_none()) else { return Ok(()) };
        self.parts_lock = PartsLock::share(&self.directory, boot);
        let file = self.past.insert(PastFile::read(&self.directory, boot, take)?);
        self.names = file.past.logs.iter().map(|(name, _)| name.clone()).collect();
        Ok(())
    }

    /// A log that the past knows has no bookmark if the past has all of it.
    pub(super) fn in_past(&self, name: &str) -> Option<(LogId, Option<&Bookmark>)> {
        let mut logs = self.past.as_ref()?.past.logs.iter().enumerate();
        logs.find(|(_, (known, _))| known == name).map(|(id, (_, at))| (LogId(id), at.as_ref()))
    }

    /// Takes in a log whose first record has been read.
    pub(super) fn add(&mut self, name: String, mut log: Log) {
        let id = match self.in_past(&name) {
            Some((_, None)) => return,
            Some((id, Some(bookmark))) => {
                log.next = log.reader.go_to(bookmark.clone());
                id
            }
            None => {
                self.names.push(name);
                LogId(self.names.len() - 1)
            }
        };
        self.open.insert(id, log);
    }

    /// Whether the log may be written anew. The past goes on from an offset in some.
    pub fn may_replace(&self, name: &str) -> bool {
        self.past.as_ref().is_none_or(PastFile::is_current) && self.in_past(name).is_none()
    }

    /// Lets a collector delete what has been compacted, until `wake`.
    pub fn rest(&mut self) {
        self.parts_lock = None;
    }

    /// Starts again if the run has been compacted since it was opened, and says whether it does. All that
    /// was passed on then has to be forgotten.
    pub fn wake(&mut self) -> bool {
        let (Some(boot), Some(past)) = (self.boot.clone(), &self.past) else { return false };
        self.parts_lock = PartsLock::share(&self.directory, &boot);
        let is_outdated = !past.is_current();
        if is_outdated {
            *self = Self::new(&self.directory).of_boot(&boot);
        }
        is_outdated
    }

    /// The period of the past. It fails unless a new past would have all that this one has.
    pub fn period(&self) -> Result<u32> {
        let Some(file) = &self.past else { return Ok(0) };
        let mut going_on = file.past.logs.iter().enumerate().filter(|(_, (_, at))| at.is_some());
        let has_all = going_on.all(|(id, _)| self.open.contains_key(&LogId(id)));
        ensure!(
            file.is_sound && has_all && file.past.entries().all(|it| it.is_some()),
            "it is damaged"
        );
        Ok(file.past.period)
    }

    /// Each log's name, and where it goes on unless it has been read to its end.
    pub fn bookmarks(&mut self) -> Vec<(String, Option<Bookmark>)> {
        let bookmark = |log: &mut Log| {
            let mut bookmark = log.reader.bookmark();
            bookmark.unused.clone_from(&log.next);
            bookmark.records_mut().for_each(|record| _ = secrets::mask(record));
            bookmark
        };
        let names = self.names.iter().cloned().enumerate();
        names.map(|(id, name)| (name, self.open.get_mut(&LogId(id)).map(bookmark))).collect()
    }
}
