//! Each engine's breakdown and budget.

use schemars::JsonSchema;
use serde::Serialize;

use super::Builder;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Engine {}

impl Builder<'_> {
    pub fn engines(&self) -> Vec<Engine> {
        Vec::new()
    }
}
