//! Amounts of memory, and where they are.

use crate::card::Card;

pub const MAX_CARDS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Card(Card),
    Host,
}

impl Place {
    pub(super) fn index(self) -> usize {
        match self {
            Self::Card(card) => card.0,
            Self::Host => MAX_CARDS,
        }
    }

    pub(super) fn from_index(index: usize) -> Self {
        if index < MAX_CARDS { Self::Card(Card(index)) } else { Self::Host }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub allocated: u64,
    /// The part of `allocated` that is managed, and so takes no room on the card.
    pub managed: u64,
    pub cached: u64,
    pub context: u64,
    /// A count, since contexts may be set to cost nothing.
    pub contexts: u64,
}

impl Usage {
    pub fn allocated(bytes: u64) -> Self {
        Self { allocated: bytes, ..Self::default() }
    }

    pub fn managed(bytes: u64) -> Self {
        Self { managed: bytes, ..Self::allocated(bytes) }
    }

    pub fn cached(bytes: u64) -> Self {
        Self { cached: bytes, ..Self::default() }
    }

    pub fn context(bytes: u64) -> Self {
        Self { context: bytes, contexts: 1, ..Self::default() }
    }

    /// The bytes that this takes from a card's capacity.
    pub fn resident(self) -> u64 {
        self.allocated.saturating_sub(self.managed) + self.cached + self.context
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    fn combine(self, other: Self, with: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            allocated: with(self.allocated, other.allocated),
            managed: with(self.managed, other.managed),
            cached: with(self.cached, other.cached),
            context: with(self.context, other.context),
            contexts: with(self.contexts, other.contexts),
        }
    }
}
