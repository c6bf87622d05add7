//! Names for the ledger's things, and the tables that they index.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use gputrace_format::{Domain, ProcessKey};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(usize);

        impl From<usize> for $name {
            fn from(index: usize) -> Self {
                Self(index)
            }
        }

        impl From<$name> for usize {
            fn from(id: $name) -> Self {
                id.0
            }
        }
    )*};
}

ids! {
    LogId;
    /// One program in one process: an exec starts another.
    ProcessId;
    DeviceId;
    SpanId;
    RunnerId;
    BlockId;
    /// The same stack has the same id in every process.
    StackRef;
    /// Stacks that pass through the same lines of the user's code, into the same allocator.
    SiteId;
    ModuleRef;
}

/// A process across its execs.
pub type Identity = (Domain, ProcessKey);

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

    fn index(&self, id: Id) -> &T {
        &self.0[id.into()]
    }
}

impl<Id: Into<usize>, T> IndexMut<Id> for Table<Id, T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.0[id.into()]
    }
}
