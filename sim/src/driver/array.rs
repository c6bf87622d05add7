//! Arrays and mipmapped arrays. They take room, but have no contents.

use super::array_shape::Shape;
use super::block::Block;
use super::vmm::GRANULARITY;
use super::{Driver, Handle};
use crate::machine::{Charge, Place, Usage};
use crate::status::{Result, Status, require, valid};
use std::collections::BTreeMap;
use std::rc::Rc;

/// The words of a `CUarrayMapInfo` that say which part of an array is meant.
pub type Region = [u32; 9];

pub struct Array {
    pub context: Handle,
    pub shape: Shape,
    role: Role,
    mapped: BTreeMap<Region, Rc<Block>>,
    _charge: Option<Charge>,
}

#[derive(PartialEq, Eq)]
enum Role {
    Plain,
    Mipmapped { levels: u32 },
    Level { of: Handle, level: u32 },
}

impl Driver {
    /// With `levels`, a mipmapped array.
    pub fn create_array(&mut self, shape: Shape, levels: Option<u32>) -> Result<Handle> {
        let card = self.current()?.card;
        let bytes = shape.bytes(shape.clamp_levels(levels.unwrap_or(1)))?;
        self.forbid_during_capture()?;
        let usage = Usage::allocated(if shape.is_hollow() { 0 } else { bytes });
        self.add_array(shape, levels, Some(self.account.charge(Place::Card(card), usage)?))
    }

    pub(super) fn add_array(
        &mut self,
        shape: Shape,
        levels: Option<u32>,
        _charge: Option<Charge>,
    ) -> Result<Handle> {
        let role =
            levels.map_or(Role::Plain, |it| Role::Mipmapped { levels: shape.clamp_levels(it) });
        let context = self.current()?.owner;
        Ok(self.arrays.insert(Array { context, shape, role, mapped: BTreeMap::new(), _charge }))
    }

    pub fn array_shape(&self, array: Handle) -> Result<Shape> {
        Ok(self.arrays.get(array)?.shape)
    }

    /// The memory to map into a sparse or deferred array.
    pub fn array_requirement(&self, array: Handle) -> Result<u64> {
        let Array { shape, role, .. } = self.arrays.get(array)?;
        valid(shape.is_hollow())?;
        let levels = if let Role::Mipmapped { levels } = role { *levels } else { 1 };
        Ok(shape.bytes(levels)?.next_multiple_of(GRANULARITY))
    }

    pub fn array_level(&mut self, of: Handle, level: u32) -> Result<Handle> {
        let parent = self.arrays.get(of)?;
        valid(matches!(parent.role, Role::Mipmapped { levels } if level < levels))?;
        let (context, shape, role) =
            (parent.context, parent.shape.level(level), Role::Level { of, level });
        Ok(match self.arrays.find(|array| array.role == role) {
            Some(known) => known,
            None => self.arrays.insert(Array {
                context,
                shape,
                role,
                mapped: BTreeMap::new(),
                _charge: None,
            }),
        })
    }

    pub fn destroy_array(&mut self, array: Handle) -> Result {
        require(self.arrays.get(array)?.role == Role::Plain, Status::INVALID_HANDLE)?;
        self.arrays.remove(array).map(drop)
    }

    pub fn destroy_mipmapped_array(&mut self, array: Handle) -> Result {
        let mipmapped = matches!(self.arrays.get(array)?.role, Role::Mipmapped { .. });
        require(mipmapped, Status::INVALID_HANDLE)?;
        self.arrays.remove_where(|it| matches!(it.role, Role::Level { of, .. } if of == array));
        self.arrays.remove(array).map(drop)
    }

    /// Maps `memory` into a region or, with none, unmaps what was mapped with that same region.
    pub fn map_array(&mut self, array: Handle, region: Region, memory: Option<Handle>) -> Result {
        let block =
            memory.map(|memory| self.generic(memory).map(|it| it.block.clone())).transpose()?;
        let array = self.arrays.get_mut(array)?;
        valid(array.shape.is_hollow())?;
        let region = if array.shape.is_sparse() { region } else { Region::default() };
        match block {
            Some(block) => array.mapped.insert(region, block),
            None => array.mapped.remove(&region),
        };
        Ok(())
    }
}
