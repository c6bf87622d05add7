//! Numbers for the ledger's things, and the tables that they index.

use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::HashMap;

/// An id holds its index plus one, so that an `Option` of it takes no more room.
macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(NonZeroU32);

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                0.into()
            }
        }

        impl From<usize> for $name {
            #[inline]
            fn from(index: usize) -> Self {
                Self(NonZeroU32::MIN.saturating_add(index as u32))
            }
        }

        impl From<$name> for usize {
            #[inline]
            fn from(id: $name) -> Self {
                id.0.get() as usize - 1
            }
        }
    )*};
}

ids! {
    /// One program in one process: an exec starts another.
    ProcessId;
    DeviceId;
    SpanId;
    RunnerId;
    /// The same stack has the same id in every process.
    StackRef;
    /// Stacks that pass through the same lines of the user's code, into the same allocator.
    SiteId;
    /// Sites that differ only in the test or fixture that they were called from.
    PlaceId;
    /// The same frame has the same id in every process.
    FrameRef;
    ModuleRef;
    NameId;
}

/// A value for each id, in the order in which the ids were handed out.
pub struct Table<Id, T>(Vec<T>, PhantomData<Id>);

impl<Id, T> Default for Table<Id, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<Id: From<usize>, T> Table<Id, T> {
    pub fn push(&mut self, item: T) -> Id {
        self.0.push(item);
        (self.0.len() - 1).into()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Id, &T)> {
        self.0.iter().enumerate().map(|(index, item)| (index.into(), item))
    }

    pub fn values(&self) -> std::slice::Iter<'_, T> {
        self.0.iter()
    }
}

impl<Id: Into<usize>, T> Index<Id> for Table<Id, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: Id) -> &T {
        &self.0[id.into()]
    }
}

impl<Id: Into<usize>, T> IndexMut<Id> for Table<Id, T> {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.0[id.into()]
    }
}

/// A value for some of the ids, found without hashing.
#[derive(Clone)]
pub struct IdMap<Id, T>(Vec<Option<T>>, PhantomData<Id>);

impl<Id, T> Default for IdMap<Id, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<Id: From<usize> + Into<usize>, T> IdMap<Id, T> {
    #[inline]
    pub fn get(&self, id: Id) -> Option<&T> {
        self.0.get(id.into())?.as_ref()
    }

    #[inline(always)]
    pub fn or_insert_with(&mut self, id: Id, make: impl FnOnce() -> T) -> &mut T {
        let index = id.into();
        if !matches!(self.0.get(index), Some(Some(_))) {
            return self.insert(index, make);
        }
        self.0[index].as_mut().expect("it was just seen")
    }

    #[inline(always)]
    pub fn or_default(&mut self, id: Id) -> &mut T
    where
        T: Default,
    {
        self.or_insert_with(id, T::default)
    }

    #[cold]
    #[inline(never)]
    fn insert(&mut self, index: usize, make: impl FnOnce() -> T) -> &mut T {
        self.0.resize_with(self.0.len().max(index + 1), || None);
        self.0[index].insert(make())
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        self.0.iter().enumerate().filter_map(|(index, item)| Some((index.into(), item.as_ref()?)))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flatten()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// Texts that blocks refer to by number, so that a block can be copied.
#[derive(Default)]
pub struct Names {
    texts: Table<NameId, Arc<str>>,
    ids: HashMap<String, NameId>,
}

impl Names {
    pub fn intern(&mut self, text: &str) -> NameId {
        *self.ids.entry(text.to_owned()).or_insert_with(|| self.texts.push(text.into()))
    }

    pub fn text(&self, id: NameId) -> Arc<str> {
        self.texts[id].clone()
    }
}
