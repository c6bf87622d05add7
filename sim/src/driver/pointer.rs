//! Pointer attributes.

use super::allocation::Origin;
use super::{Address, Driver};
use crate::machine::Place;
use crate::status::{Result, Status};

/// An attribute's value, as wide as the caller expects it.
#[derive(Debug, PartialEq, Eq)]
pub enum Value {
    Narrow(u32),
    Wide(u64),
}

const DEVICE_ORDINAL: u32 = 9;
const NO_DEVICE: i32 = -2;

impl Value {
    fn of(attribute: u32, value: u64) -> Result<Self> {
        match attribute {
            1 | 3 | 4 | 7 | 11 | 12 | 14 | 17..=20 => Ok(Self::Wide(value)),
            2 | 6 | 8..=10 | 13 | 15 | 16 | 21 => Ok(Self::Narrow(value as u32)),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    /// What `cuPointerGetAttributes` gives where `cuPointerGetAttribute` fails.
    pub fn absent(attribute: u32) -> Result<Self> {
        Self::of(attribute, if attribute == DEVICE_ORDINAL { NO_DEVICE as u64 } else { 0 })
    }
}

impl Driver {
    /// A `CUpointer_attribute`.
    pub fn pointer_attribute(&self, attribute: u32, address: Address) -> Result<Value> {
        let (start, allocation) = self.containing(address)?;
        let (block, origin) = (&allocation.block, allocation.origin);
        let context_device = || Some(self.contexts.get(allocation.context?).ok()?.device);
        let value = match (attribute, origin) {
            (1, _) => allocation.context.unwrap_or(0),
            (2, _) if block.place == Place::Host => 1,
            (2, _) => 2,
            (3, _) => address,
            (4, _) if block.is_host_accessible() => address,
            (4, _) => return Err(Status::INVALID_VALUE),
            (7 | 20, _) => allocation.id,
            (8, _) => block.managed.into(),
            (DEVICE_ORDINAL, _) => match (block.place, self.location(block.place)) {
                (Place::Card(_), Ok(location)) => location.id as u64,
                _ => context_device().unwrap_or(0) as u64,
            },
            (10, Origin::Linear) => (!block.managed).into(),
            (11 | 19, _) => start,
            (12 | 18, _) => allocation.bytes,
            (13, _) => 1,
            (14, Origin::Mapped { generic, .. }) => {
                self.generics.value(generic)?.properties.handle_types.into()
            }
            (16, Origin::Mapped { access, .. }) => access,
            (16, _) => 3,
            (17, Origin::Pool(pool)) => pool,
            _ => 0,
        };
        Value::of(attribute, value)
    }
}
