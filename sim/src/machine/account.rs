//! One process's entries in the shared tables.

use super::tables::Slot;
use super::{Machine, Place, Usage, presence};
use crate::mapping::Mapping;
use crate::status::{Result, Status, require};
use std::fs::File;
use std::mem::ManuallyDrop;
use std::rc::Rc;

pub struct Account {
    pub machine: Machine,
    pub(super) slot: Slot,
    _sign_of_life: Mapping,
    /// As with the real driver, a fork inherits it, and with it the claim on all of this memory.
    _descriptor: ManuallyDrop<File>,
}

impl Account {
    pub fn open(machine: Machine) -> Result<Rc<Self>> {
        let mut tables = machine.swept();
        let slot = tables.admit(std::process::id()).ok_or(Status::OUT_OF_MEMORY)?;
        let _sign_of_life = presence::hold_by_mapping(&machine.state_path, slot.0, 1)?;
        let _descriptor =
            ManuallyDrop::new(presence::hold_by_descriptor(&machine.state_path, slot.0)?);
        drop(tables);
        Ok(Rc::new(Self { machine, slot, _sign_of_life, _descriptor }))
    }

    pub fn charge(self: &Rc<Self>, place: Place, usage: Usage) -> Result<Charge> {
        let mut charge = self.empty_charge(place);
        charge.resize(usage)?;
        Ok(charge)
    }

    pub fn empty_charge(self: &Rc<Self>, place: Place) -> Charge {
        Charge { account: self.clone(), place, usage: Usage::default() }
    }

    fn replace(&self, place: Place, old: Usage, new: Usage) -> Result {
        if old == new {
            return Ok(());
        }
        let mut tables = self.machine.store.lock();
        if !tables.fits(place, old, new) {
            drop(tables);
            tables = self.machine.swept();
            require(tables.fits(place, old, new), Status::OUT_OF_MEMORY)?;
        }
        tables.replace(self.slot, place, old, new);
        Ok(())
    }
}

/// Memory that is on the books until this is dropped.
pub struct Charge {
    pub(super) account: Rc<Account>,
    pub(super) place: Place,
    pub(super) usage: Usage,
}

impl Charge {
    pub fn place(&self) -> Place {
        self.place
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }

    pub fn resize(&mut self, usage: Usage) -> Result {
        self.account.replace(self.place, self.usage, usage)?;
        self.usage = usage;
        Ok(())
    }

    /// Becomes `rest` and a new charge for `part`, in one step that no other process can get
    /// between.
    pub fn split(&mut self, rest: Usage, part: Usage) -> Result<Charge> {
        self.resize(rest.plus(part))?;
        self.usage = rest;
        Ok(Charge { account: self.account.clone(), place: self.place, usage: part })
    }

    /// Takes over what `other`, a charge in the same place, has on the books.
    pub fn absorb(&mut self, other: &mut Charge) {
        self.usage = self.usage.plus(std::mem::take(&mut other.usage));
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        // Shrinking always fits.
        let _ = self.resize(Usage::default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::card::Card;

    #[test]
    fn a_process_that_dies_holding_the_lock_leaves_nothing_behind() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Machine::open(folder.path(), &[100]).unwrap();
        let (place, survivor) = (Place::Card(Card(0)), Account::open(open()).unwrap());
        let _kept = survivor.charge(place, Usage::allocated(30)).unwrap();

        let victim = open();
        let die = || {
            let mut tables = victim.store.lock();
            let slot = tables.admit(1).unwrap();
            tables.replace(slot, place, Usage::default(), Usage::allocated(70));
            std::mem::forget(tables);
        };
        std::thread::scope(|scope| scope.spawn(die).join().unwrap());

        assert!(survivor.charge(place, Usage::allocated(70)).is_ok());
        assert_eq!(survivor.machine.swept().used(Card(0)), 30);
    }
}
