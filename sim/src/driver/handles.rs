//! Opaque handles. The last one released is the next one given out, as with a real driver's heap.

use crate::status::{Result, Status};

pub type Handle = u64;

const SPACING: u64 = 16;

pub struct Handles<T> {
    first: Handle,
    entries: Vec<Option<T>>,
    vacant: Vec<usize>,
}

impl<T> Handles<T> {
    /// Each `family` has its own range, so a handle of the wrong type is refused.
    pub fn new(family: u64) -> Self {
        Self { first: 0x5e00_0000_0000 + (family << 32), entries: Vec::new(), vacant: Vec::new() }
    }

    pub fn insert(&mut self, value: T) -> Handle {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() - 1
        });
        self.entries[index] = Some(value);
        self.first + index as u64 * SPACING
    }

    fn index(&self, handle: Handle) -> Result<usize> {
        let index = (handle.wrapping_sub(self.first) / SPACING) as usize;
        let known = handle.is_multiple_of(SPACING) && index < self.entries.len();
        known.then_some(index).ok_or(Status::INVALID_HANDLE)
    }

    pub fn get(&self, handle: Handle) -> Result<&T> {
        self.entries[self.index(handle)?].as_ref().ok_or(Status::INVALID_HANDLE)
    }

    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut T> {
        let index = self.index(handle)?;
        self.entries[index].as_mut().ok_or(Status::INVALID_HANDLE)
    }

    /// For the families of calls that report a bad handle as an invalid value.
    pub fn value(&self, handle: Handle) -> Result<&T> {
        self.get(handle).or(Err(Status::INVALID_VALUE))
    }

    pub fn value_mut(&mut self, handle: Handle) -> Result<&mut T> {
        self.get_mut(handle).or(Err(Status::INVALID_VALUE))
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T> {
        let index = self.index(handle)?;
        let value = self.entries[index].take().ok_or(Status::INVALID_HANDLE)?;
        self.vacant.push(index);
        Ok(value)
    }

    pub fn remove_where(&mut self, unwanted: impl Fn(&T) -> bool) {
        for (index, entry) in self.entries.iter_mut().enumerate() {
            if entry.take_if(|value| unwanted(value)).is_some() {
                self.vacant.push(index);
            }
        }
    }

    pub fn find(&self, wanted: impl Fn(&T) -> bool) -> Option<Handle> {
        let index = self.entries.iter().position(|entry| entry.as_ref().is_some_and(&wanted))?;
        Some(self.first + index as u64 * SPACING)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().flatten()
    }
}
