//! A snapshot for PyTorch's memory viewer, which reads pickles.

use crate::report::snapshot::Snapshot;

pub fn render(snapshot: &Snapshot) -> anyhow::Result<Vec<u8>> {
    Ok(serde_pickle::to_vec(snapshot, Default::default())?)
}
