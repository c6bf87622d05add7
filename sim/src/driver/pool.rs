//! Stream-ordered allocation and its pools.

use super::allocation::Origin;
use super::graph::Operation;
use super::location::{Location, MANAGED, PINNED, PoolProperties, Properties};
use super::reserve::Reserve;
use super::{Address, Driver, Handle, Width};
use crate::machine::Hold;
use crate::status::{Result, Status, require, valid};
use std::rc::Rc;

pub struct Pool {
    pub properties: PoolProperties,
    pub reserve: Rc<Reserve>,
    /// Present once the pool is exported, or if it was imported.
    pub hold: Option<Hold>,
    pub imported: bool,
    release_threshold: u64,
    reuse_policies: [u64; 3],
}

/// The default and the current pool for one location and type.
#[derive(Clone, Copy)]
pub struct Choice {
    properties: Properties,
    pub default: Handle,
    pub current: Handle,
}

impl Driver {
    pub fn create_pool(&mut self, properties: PoolProperties) -> Result<Handle> {
        let Properties { allocation_type, location, .. } = properties.basic;
        valid(matches!(allocation_type, PINNED | MANAGED))?;
        let managed = allocation_type == MANAGED;
        let location = match location.kind {
            1 => location,
            // Managed memory is booked on a card, wherever it would prefer to be.
            _ if managed => Location::device(self.current().map_or(0, |current| current.device)),
            _ => location,
        };
        let empty = self.account.empty_charge(self.place(location)?);
        Ok(self.pools.insert(Pool {
            properties,
            reserve: Reserve::new(empty, managed, properties.max_bytes),
            hold: None,
            imported: false,
            release_threshold: 0,
            reuse_policies: [1; 3],
        }))
    }

    /// Live allocations stay valid, and keep the whole reserve.
    pub fn destroy_pool(&mut self, handle: Handle) -> Result {
        valid(self.pool_choices.iter().all(|choice| choice.default != handle))?;
        let pool = self.pools.remove(handle).or(Err(Status::INVALID_VALUE))?;
        for choice in self.pool_choices.iter_mut().filter(|choice| choice.current == handle) {
            choice.current = choice.default;
        }
        pool.reserve.abandon();
        Ok(())
    }

    pub fn pool_choice(&mut self, location: Location, allocation_type: u32) -> Result<&mut Choice> {
        let properties = Properties { allocation_type, handle_types: 0, location };
        let known = self.pool_choices.iter().position(|choice| choice.properties == properties);
        if known.is_none() {
            let default = self.create_pool(properties.into())?;
            self.pool_choices.push(Choice { properties, default, current: default });
        }
        let index = known.unwrap_or(self.pool_choices.len() - 1);
        Ok(&mut self.pool_choices[index])
    }

    pub fn choose_pool(
        &mut self,
        location: Location,
        allocation_type: u32,
        pool: Handle,
    ) -> Result {
        let basic = self.pools.value(pool)?.properties.basic;
        valid(basic.location == location && basic.allocation_type == allocation_type)?;
        self.pool_choice(location, allocation_type)?.current = pool;
        Ok(())
    }

    /// With no `pool`, uses the current one of the stream's device.
    pub fn alloc_async(
        &mut self,
        bytes: u64,
        pool: Option<Handle>,
        stream: Handle,
    ) -> Result<Address> {
        let stream = self.stream(stream)?;
        let handle = match pool {
            Some(pool) => pool,
            None => self.pool_choice(Location::device(stream.context.device), PINNED)?.current,
        };
        let capture = self.capture_for_work(&stream)?;
        let pool = self.pools.value(handle)?;
        require(!pool.imported, Status::NOT_PERMITTED)?;
        if bytes == 0 {
            return Ok(0);
        }
        if let Some(capture) = capture {
            let planned = self.plan_allocation(pool.properties.basic.location, bytes)?;
            let address = planned.home.start;
            return self.record(capture, &stream, Operation::Alloc(planned)).map(|()| address);
        }
        let block = pool.reserve.take(bytes, self.addresses.take(bytes, Width::Bits64)?)?;
        Ok(self.publish(block, Origin::Pool(handle), None))
    }

    pub fn free_async(&mut self, address: Address, stream: Handle) -> Result {
        let stream = self.stream(stream)?;
        match self.capture_for_work(&stream)? {
            Some(capture) if address != 0 => {
                self.record(capture, &stream, Operation::Free(address))
            }
            _ => self.free_now(address),
        }
    }

    pub fn trim_pool(&self, pool: Handle, keep: u64) -> Result {
        self.pools.value(pool).map(|pool| pool.reserve.trim(keep))
    }

    pub(super) fn release_pools_to_threshold(&self) {
        self.pools.values().for_each(|pool| pool.reserve.trim(pool.release_threshold));
    }

    /// A `CUmemPool_attribute`.
    pub fn pool_attribute(&mut self, pool: Handle, attribute: u32) -> Result<u64> {
        self.forbid_during_capture()?;
        let pool = self.pools.value(pool)?;
        let (reserve, basic) = (&pool.reserve, pool.properties.basic);
        Ok(match attribute {
            1..=3 => pool.reuse_policies[attribute as usize - 1],
            4 => pool.release_threshold,
            5 => reserve.reserved.now.get(),
            6 => reserve.reserved.high.get(),
            7 => reserve.used.now.get(),
            8 => reserve.used.high.get(),
            9 => basic.allocation_type.into(),
            10 => basic.handle_types.into(),
            11 => basic.location.id as u64,
            12 => basic.location.kind.into(),
            13 => pool.properties.max_bytes,
            14 => 0,
            _ => return Err(Status::INVALID_VALUE),
        })
    }

    pub fn set_pool_attribute(&mut self, pool: Handle, attribute: u32, value: u64) -> Result {
        let pool = self.pools.value_mut(pool)?;
        match (attribute, value) {
            (1..=3, _) => pool.reuse_policies[attribute as usize - 1] = value,
            (4, _) => pool.release_threshold = value,
            (6, 0) => pool.reserve.reserved.reset_high(),
            (8, 0) => pool.reserve.used.reset_high(),
            _ => return Err(Status::INVALID_VALUE),
        }
        Ok(())
    }
}
