//! The layout of the shared state, and its arithmetic.
//!
//! A writer may be killed between any two stores. So a row counts only once its first field is set,
//! which is written last; a process changes no other process's figures while that one lives; and
//! `used` is only a cache, which [`Tables::recount`] rebuilds. All zeroes is a valid state.

use super::usage::{MAX_CARDS, Place, Usage};
use crate::card::Card;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

const MAX_PROCESSES: usize = 1024;
const MAX_SHARES: usize = 16384;

const VACANT: u32 = 0;
const ALIVE: u32 = 1;
const DEAD: u32 = 2;

/// A process's row.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(pub(super) usize);

#[repr(C)]
struct Process {
    state: u32,
    pid: u32,
    /// What ends with the process. What it has exported is in the shares.
    private: [Usage; MAX_CARDS + 1],
}

/// An exported object. It lives while anybody holds its file, or holds what it is bound to.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Share {
    pub id: u64,
    pub(super) inode: u64,
    pub(super) creator: Slot,
    pub(super) place: usize,
    pub(super) usage: Usage,
    pub(super) bound_to: u64,
    pub bytes: u64,
    /// What sort of object it is, in the driver's terms.
    pub kind: u64,
}

impl Share {
    pub fn place(&self) -> Place {
        Place::from_index(self.place)
    }
}

#[repr(C)]
pub struct Tables {
    capacity: [u64; MAX_CARDS],
    used: [u64; MAX_CARDS],
    last_share_id: u64,
    process_end: usize,
    share_end: usize,
    processes: [Process; MAX_PROCESSES],
    shares: [Share; MAX_SHARES],
}

impl Tables {
    pub(super) fn install_cards(&mut self, capacities: &[u64]) {
        self.capacity[..capacities.len()].copy_from_slice(capacities);
    }

    pub fn cards(&self) -> impl Iterator<Item = Card> {
        (0..MAX_CARDS).map(Card).take_while(|&card| self.capacity(card) > 0)
    }

    pub fn capacity(&self, card: Card) -> u64 {
        self.capacity[card.0]
    }

    pub fn used(&self, card: Card) -> u64 {
        self.used[card.0]
    }

    pub fn free(&self, card: Card) -> u64 {
        self.capacity(card).saturating_sub(self.used(card))
    }

    /// The living processes, and the dead ones whose exports live on.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        (0..self.process_end).filter(|&index| self.processes[index].state != VACANT).map(Slot)
    }

    pub fn pid(&self, slot: Slot) -> u32 {
        self.processes[slot.0].pid
    }

    pub fn is_alive(&self, slot: Slot) -> bool {
        self.processes[slot.0].state == ALIVE
    }

    pub fn usage(&self, slot: Slot, place: Place) -> Usage {
        let private = self.processes[slot.0].private[place.index()];
        let start = if self.is_alive(slot) { private } else { Usage::default() };
        let exported = self.shares().filter(|it| it.creator == slot && it.place() == place);
        exported.fold(start, |sum, share| sum.plus(share.usage))
    }

    pub(super) fn shares(&self) -> impl Iterator<Item = &Share> {
        self.shares[..self.share_end].iter().filter(|share| share.id != 0)
    }

    pub(super) fn share_mut(&mut self, id: u64) -> Option<&mut Share> {
        self.shares[..self.share_end].iter_mut().find(|share| share.id == id)
    }

    pub(super) fn admit(&mut self, pid: u32) -> Option<Slot> {
        let index = self.processes.iter().position(|process| process.state == VACANT)?;
        self.process_end = self.process_end.max(index + 1);
        let process = &mut self.processes[index];
        process.pid = pid;
        process.private.fill(Usage::default());
        compiler_fence(SeqCst);
        process.state = ALIVE;
        Some(Slot(index))
    }

    pub(super) fn fits(&self, place: Place, old: Usage, new: Usage) -> bool {
        match place {
            Place::Card(card) => new.resident().saturating_sub(old.resident()) <= self.free(card),
            Place::Host => true,
        }
    }

    pub(super) fn replace(&mut self, slot: Slot, place: Place, old: Usage, new: Usage) {
        let usage = &mut self.processes[slot.0].private[place.index()];
        *usage = usage.minus(old).plus(new);
        if let Some(used) = self.used.get_mut(place.index()) {
            *used = used.saturating_sub(old.resident()) + new.resident();
        }
    }

    pub(super) fn next_share_id(&mut self) -> u64 {
        self.last_share_id += 1;
        self.last_share_id
    }

    /// Moves the share's bytes out of its creator's private figures. `None` if the table is full.
    pub(super) fn add_share(&mut self, share: Share) -> Option<()> {
        let index = self.shares.iter().position(|share| share.id == 0)?;
        self.share_end = self.share_end.max(index + 1);
        self.shares[index] = Share { id: 0, ..share };
        compiler_fence(SeqCst);
        self.shares[index].id = share.id;
        let private = &mut self.processes[share.creator.0].private[share.place];
        *private = private.minus(share.usage);
        Some(())
    }

    pub(super) fn remove_share(&mut self, id: u64) {
        if let Some(share) = self.share_mut(id) {
            share.id = 0;
        }
    }

    /// The row stays for as long as anything that the process exported does.
    pub(super) fn bury(&mut self, slot: Slot) {
        let remembered = self.shares().any(|share| share.creator == slot);
        self.processes[slot.0].state = if remembered { DEAD } else { VACANT };
    }

    pub(super) fn recount(&mut self) {
        let mut used = [0; MAX_CARDS + 1];
        for slot in self.slots().filter(|&slot| self.is_alive(slot)) {
            for (sum, usage) in used.iter_mut().zip(&self.processes[slot.0].private) {
                *sum += usage.resident();
            }
        }
        for share in self.shares() {
            used[share.place] += share.usage.resident();
        }
        self.used.copy_from_slice(&used[..MAX_CARDS]);
    }
}
