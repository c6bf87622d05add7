//! Each card's memory over time.

use super::Builder;
use crate::rules::Finding;

#[derive(Clone, Debug, Default)]
pub struct Timeline {}

impl Timeline {
    pub fn merge(&mut self, _other: Self) {}
}

impl Builder<'_> {
    pub(super) fn timeline(&self, _judged: &[Finding]) -> Timeline {
        Timeline {}
    }
}
