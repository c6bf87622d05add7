//! The structures by which a program says where memory should be.

use super::Driver;
use crate::machine::Place;
use crate::status::{Result, Status, valid};

pub const PINNED: u32 = 1;
pub const MANAGED: u32 = 2;
/// The one `CUmemAllocationHandleType` that is supported.
pub const FILE_DESCRIPTOR: u32 = 1;

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub kind: u32,
    pub id: i32,
}

impl Location {
    pub const HOST: Self = Self { kind: 2, id: 0 };

    pub fn device(id: i32) -> Self {
        Self { kind: 1, id }
    }
}

/// How both `CUmemAllocationProp` and `CUmemPoolProps` begin.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Properties {
    pub allocation_type: u32,
    pub handle_types: u32,
    pub location: Location,
}

impl Properties {
    pub fn pinned(location: Location) -> Self {
        Self { allocation_type: PINNED, handle_types: 0, location }
    }
}

/// `CUmemPoolProps`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PoolProperties {
    pub basic: Properties,
    _windows: u64,
    pub max_bytes: u64,
    _reserved: [u64; 7],
}

impl From<Properties> for PoolProperties {
    fn from(basic: Properties) -> Self {
        Self { basic, _windows: 0, max_bytes: 0, _reserved: [0; 7] }
    }
}

impl Driver {
    pub(super) fn place(&self, location: Location) -> Result<Place> {
        match location.kind {
            1 => Ok(Place::Card(self.device(location.id)?.card)),
            2..=4 => Ok(Place::Host),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    /// Fails for a card that this process cannot see.
    pub(super) fn location(&self, place: Place) -> Result<Location> {
        match place {
            Place::Card(card) => self.find_device(|it| it == card).map(Location::device),
            Place::Host => Ok(Location::HOST),
        }
    }
}

/// Checks that an object was made with the kind of handle that is now asked of it.
pub fn check_exportable(handle_types: u32, wanted: u32) -> Result {
    valid(handle_types & wanted != 0)?;
    crate::status::require(wanted == FILE_DESCRIPTOR, Status::NOT_SUPPORTED)
}
