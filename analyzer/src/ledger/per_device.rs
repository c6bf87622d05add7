//! A map for the look-ups that every allocation and free makes: by a stack or a site, and a device.

use std::hash::Hash;

use foldhash::HashMap;

use super::DeviceId;

/// A device of `None` is the host.
type Key<Id> = (Id, Option<DeviceId>);

/// The ledger hands out ids in a row, so the low bits of an id nearly always tell a process's
/// entries apart, and no hashing is needed. Unlike an [`IdMap`](super::IdMap), it takes room only
/// for its own entries, however many ids the other processes have used.
#[derive(Clone)]
pub struct PerDevice<Id, T> {
    /// In the order in which they were made.
    entries: Vec<(Key<Id>, T)>,
    positions: HashMap<Key<Id>, u32>,
    /// For the low bits of a key, the position at which such a key was last found. Its length is a
    /// power of two, or zero.
    guesses: Vec<u32>,
}

impl<Id, T> Default for PerDevice<Id, T> {
    fn default() -> Self {
        Self { entries: Vec::new(), positions: HashMap::default(), guesses: Vec::new() }
    }
}

impl<Id: Copy + Eq + Hash + Into<usize>, T> PerDevice<Id, T> {
    pub fn get(&self, key: &Key<Id>) -> Option<&T> {
        self.positions.get(key).map(|at| &self.entries[*at as usize].1)
    }

    pub fn get_mut(&mut self, key: &Key<Id>) -> Option<&mut T> {
        self.positions.get(key).map(|at| &mut self.entries[*at as usize].1)
    }

    #[inline(always)]
    pub fn or_default(&mut self, id: Id, device: Option<DeviceId>) -> &mut T
    where
        T: Default,
    {
        let guess = self.guesses.get(self.low_bits(id, device)).map_or(0, |at| *at as usize);
        match self.entries.get(guess) {
            Some((key, _)) if *key == (id, device) => &mut self.entries[guess].1,
            _ => self.find_or_add(id, device),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key<Id>, &T)> {
        self.entries.iter().map(|(key, value)| (key, value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key<Id>> {
        self.entries.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(_, value)| value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().map(|(_, value)| value)
    }

    /// One stack may allocate on every device, so each device starts far from the others.
    #[inline(always)]
    fn low_bits(&self, id: Id, device: Option<DeviceId>) -> usize {
        let start = device.map_or(0, |device| usize::from(device) + 1).wrapping_mul(0x1e37_79b9);
        start.wrapping_add(id.into()) & self.guesses.len().wrapping_sub(1)
    }

    #[cold]
    #[inline(never)]
    fn find_or_add(&mut self, id: Id, device: Option<DeviceId>) -> &mut T
    where
        T: Default,
    {
        let position = *self.positions.entry((id, device)).or_insert_with(|| {
            self.entries.push(((id, device), T::default()));
            self.entries.len() as u32 - 1
        });
        self.guesses.resize((4 * self.entries.len()).next_power_of_two(), 0);
        let low_bits = self.low_bits(id, device);
        self.guesses[low_bits] = position;
        &mut self.entries[position as usize].1
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::ledger::StackRef;

    #[test]
    fn keys_with_the_same_low_bits_stay_apart() {
        let (mut map, mut truth) = (PerDevice::<StackRef, u64>::default(), BTreeMap::new());
        let mut chance = fastrand::Rng::with_seed(1);
        for turn in 0..20_000 {
            let stack = (chance.usize(..20) << chance.usize(..20)).into();
            let device = chance.usize(..4).checked_sub(1).map(DeviceId::from);
            *map.or_default(stack, device) += turn;
            *truth.entry((stack, device)).or_default() += turn;
        }
        assert_eq!(map.iter().map(|(key, sum)| (*key, *sum)).collect::<BTreeMap<_, _>>(), truth);
        assert!(truth.iter().all(|(key, sum)| map.get(key) == Some(sum)));
    }
}
