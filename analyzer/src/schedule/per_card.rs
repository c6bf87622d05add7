//! A size for each card, in the order in which a test numbers them: `cuda:0` first.

use serde::{Deserialize, Serialize};

use crate::units::Bytes;

/// It is stored as a list of whole MiB, rounded up. Cards beyond the list have zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<u32>", into = "Vec<u32>")]
pub struct PerCard(Vec<Bytes>);

impl From<Vec<u32>> for PerCard {
    fn from(mebibytes: Vec<u32>) -> Self {
        mebibytes.into_iter().map(|count| Bytes(u64::from(count) << 20)).collect()
    }
}

impl From<PerCard> for Vec<u32> {
    fn from(sizes: PerCard) -> Self {
        let whole = |size: Bytes| size.0.div_ceil(Bytes::MIB.0).try_into().unwrap_or(u32::MAX);
        sizes.0.into_iter().map(whole).collect()
    }
}

impl FromIterator<Bytes> for PerCard {
    fn from_iter<I: IntoIterator<Item = Bytes>>(sizes: I) -> Self {
        let mut sizes = Vec::from_iter(sizes);
        while sizes.pop_if(|size| *size == Bytes::ZERO).is_some() {}
        Self(sizes)
    }
}

impl PerCard {
    pub fn on(&self, ordinal: usize) -> Bytes {
        self.0.get(ordinal).copied().unwrap_or_default()
    }

    /// One more than the last ordinal that has any.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_vec(&self) -> Vec<Bytes> {
        self.0.clone()
    }

    pub fn largest(&self) -> Bytes {
        self.0.iter().copied().max().unwrap_or_default()
    }

    pub fn sum(&self) -> Bytes {
        self.0.iter().copied().sum()
    }

    pub fn rounded(self) -> Self {
        Vec::from(self).into()
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.combine(other, |one, other| one + other)
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.combine(other, |one, other| one - other)
    }

    pub fn max(&self, other: &Self) -> Self {
        self.combine(other, Bytes::max)
    }

    fn combine(&self, other: &Self, with: fn(Bytes, Bytes) -> Bytes) -> Self {
        (0..self.len().max(other.len())).map(|at| with(self.on(at), other.on(at))).collect()
    }
}
