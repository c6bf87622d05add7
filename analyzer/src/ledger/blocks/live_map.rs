//! A map from the names of a process's live blocks, which every allocation and free changes.
//!
//! It is the standard library's table without its wrapper. There `insert` is not inlined, and the copy
//! of the new entry stalls the processor.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry::{Occupied, Vacant};

pub struct LiveMap<K, V> {
    table: HashTable<(K, V)>,
    hasher: RandomState,
}

impl<K, V> Default for LiveMap<K, V> {
    fn default() -> Self {
        Self { table: HashTable::new(), hasher: RandomState::default() }
    }
}

impl<K: Copy + Eq + Hash, V> LiveMap<K, V> {
    /// Gives the value that the key had.
    #[inline(always)]
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let hash = |key: K| self.hasher.hash_one(key);
        match self.table.entry(hash(key), move |it| it.0 == key, |it| hash(it.0)) {
            Occupied(known) => Some(std::mem::replace(&mut known.into_mut().1, value)),
            Vacant(vacant) => {
                vacant.insert((key, value));
                None
            }
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, key: K) -> Option<V> {
        let known = self.table.find_entry(self.hasher.hash_one(key), |it| it.0 == key).ok()?;
        Some(known.remove().0.1)
    }

    pub fn get(&self, key: K) -> Option<&V> {
        self.table.find(self.hasher.hash_one(key), |it| it.0 == key).map(|it| &it.1)
    }

    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.table.find_mut(self.hasher.hash_one(key), |it| it.0 == key).map(|it| &mut it.1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &(K, V)> {
        self.table.iter()
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (K, V)> {
        self.table.drain()
    }
}
