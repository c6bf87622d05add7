//! Drivers on one shared machine, each playing a process. Dropping one is its death.

use super::graph::Operation;
use super::location::{FILE_DESCRIPTOR, Location, PINNED, Properties};
use super::{Address, Driver, Handle, Width};
use crate::card::Card;
use crate::machine::{Account, Machine};
use crate::status::Status;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use tempfile::TempDir;

const MIB: u64 = 1 << 20;

struct Rig(TempDir);

impl Rig {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn machine(&self) -> Machine {
        Machine::open(self.0.path(), &[1024 * MIB]).unwrap()
    }

    /// A driver whose primary context is current, and costs nothing.
    fn process(&self) -> Driver {
        let mut driver = Driver::new(Account::open(self.machine()).unwrap(), &[Card(0)]);
        driver.devices[0].context_bytes = 0;
        let context = driver.retain_primary(0).unwrap();
        driver.set_context(context).unwrap();
        driver
    }

    fn used_mib(&self) -> u64 {
        self.machine().swept().used(Card(0)) / MIB
    }
}

fn physical(driver: &mut Driver, bytes: u64) -> Handle {
    let pinned = Properties::pinned(Location::device(0));
    driver.create_physical(bytes, Properties { handle_types: FILE_DESCRIPTOR, ..pinned }).unwrap()
}

fn mapped(driver: &mut Driver, memory: Handle, bytes: u64) -> Address {
    let start = driver.reserve_addresses(bytes, 0, 0).unwrap();
    driver.map(start, bytes, 0, memory).unwrap();
    start
}

fn exported(driver: &mut Driver, handle: Handle) -> OwnedFd {
    let descriptor = driver.export_generic(handle, FILE_DESCRIPTOR).unwrap();
    // SAFETY: an export gives the descriptor to its caller.
    unsafe { OwnedFd::from_raw_fd(descriptor) }
}

#[test]
fn processes_share_the_capacity() {
    let rig = Rig::new();
    let (mut first, mut second) = (rig.process(), rig.process());
    first.alloc(1000 * MIB, Width::Bits64).unwrap();
    assert_eq!(second.alloc(25 * MIB, Width::Bits64), Err(Status::OUT_OF_MEMORY));
    second.alloc_managed(4096 * MIB, 1).unwrap();
    assert_eq!(second.memory_info(), Ok((24 * MIB, 1024 * MIB)));
    drop(first);
    second.alloc(1024 * MIB, Width::Bits64).unwrap();
}

#[test]
fn an_address_is_freed_once_and_reused_at_once() {
    let rig = Rig::new();
    let mut driver = rig.process();
    assert_eq!(driver.alloc(MIB, Width::Bits32), Err(Status::INVALID_CONTEXT));
    driver.context(0).unwrap().is_narrow = true;
    let address = driver.alloc(MIB, Width::Bits32).unwrap();
    assert!(address < 1 << 32);
    assert_eq!(driver.free(address + 1), Err(Status::INVALID_VALUE));
    assert_eq!(driver.free(address), Ok(()));
    assert_eq!(driver.free(address), Err(Status::INVALID_VALUE));
    assert_eq!(driver.alloc(MIB, Width::Bits32), Ok(address));
}

#[test]
fn a_reset_spares_vmm_and_pool_memory() {
    let rig = Rig::new();
    let mut driver = rig.process();
    driver.alloc(100 * MIB, Width::Bits64).unwrap();
    physical(&mut driver, 2 * MIB);
    driver.alloc_async(MIB, None, 0).unwrap();
    driver.reset_primary(0).unwrap();
    assert_eq!(rig.used_mib(), 2 + 32);
    assert_eq!(driver.alloc(1, Width::Bits64), Err(Status::CONTEXT_IS_DESTROYED));
}

#[test]
fn a_pool_keeps_its_chunks_until_a_synchronisation() {
    let rig = Rig::new();
    let mut driver = rig.process();
    let pool = driver.pool_choice(Location::device(0), PINNED).unwrap().default;
    driver.set_pool_attribute(pool, 4, 64 * MIB).unwrap();
    let address = driver.alloc_async(100 * MIB, None, 0).unwrap();
    driver.free_async(address, 0).unwrap();
    assert_eq!((rig.used_mib(), driver.pool_attribute(pool, 7)), (128, Ok(0)));
    driver.synchronize_stream(0).unwrap();
    assert_eq!(rig.used_mib(), 64);
    driver.trim_pool(pool, 0).unwrap();
    assert_eq!(rig.used_mib(), 0);
}

#[test]
fn a_mapping_keeps_released_memory() {
    let rig = Rig::new();
    let mut driver = rig.process();
    let memory = physical(&mut driver, 8 * MIB);
    let start = mapped(&mut driver, memory, 8 * MIB);
    driver.release_generic(memory).unwrap();
    assert_eq!(driver.release_generic(memory), Err(Status::INVALID_VALUE));
    assert_eq!(driver.unmap(start, 2 * MIB), Err(Status::INVALID_VALUE));
    assert_eq!(rig.used_mib(), 8);
    driver.unmap(start, 8 * MIB).unwrap();
    assert_eq!(rig.used_mib(), 0);
}

#[test]
fn an_export_outlives_its_creator_with_its_contents() {
    let rig = Rig::new();
    let (mut creator, mut importer) = (rig.process(), rig.process());
    let memory = physical(&mut creator, 8 * MIB);
    let start = mapped(&mut creator, memory, 8 * MIB);
    creator.fill(start + MIB, &[1, 2], 2, 0).unwrap();
    let descriptor = exported(&mut creator, memory);
    drop(creator);
    assert_eq!(rig.used_mib(), 8);

    let memory = importer.import_generic(descriptor.as_raw_fd(), FILE_DESCRIPTOR).unwrap();
    drop(descriptor);
    let (start, mut seen) = (mapped(&mut importer, memory, 8 * MIB), [9u8; 5]);
    importer.copy(seen.as_mut_ptr() as Address, start + MIB, 5, 0).unwrap();
    assert_eq!((seen, rig.used_mib()), ([1, 2, 1, 2, 0], 8));
    drop(importer);
    assert_eq!(rig.used_mib(), 0);
}

#[test]
fn a_shared_multicast_object_keeps_a_dead_members_memory() {
    let rig = Rig::new();
    let mut driver = rig.process();
    let object = driver.create_multicast(1, 4 * MIB, FILE_DESCRIPTOR).unwrap();
    let memory = physical(&mut driver, 4 * MIB);
    driver.bind_memory(object, None, 0, (memory, 0), 4 * MIB).unwrap();
    let descriptor = exported(&mut driver, object);
    drop(driver);
    assert_eq!(rig.used_mib(), 4);
    drop(descriptor);
    assert_eq!(rig.used_mib(), 0);
}

#[test]
fn a_captured_allocation_is_made_by_each_launch() {
    let rig = Rig::new();
    let mut driver = rig.process();
    let stream = driver.create_stream(0, 1, 0).unwrap();
    driver.begin_capture(stream, 0, None, Vec::new()).unwrap();
    let address = driver.alloc_async(40 * MIB, None, stream).unwrap();
    let graph = driver.end_capture(stream).unwrap();
    let exec = driver.instantiate(graph, 0).unwrap();
    assert_eq!(rig.used_mib(), 0);
    driver.launch_graph(exec, stream).unwrap();
    assert_eq!(driver.launch_graph(exec, stream), Err(Status::INVALID_VALUE));

    let other = driver.create_graph();
    driver.add_node(other, Vec::new(), Operation::Free(address)).unwrap();
    let freeing = driver.instantiate(other, 0).unwrap();
    assert_eq!(driver.graph_memory_attribute(0, 0), Ok(40 * MIB));
    driver.launch_graph(freeing, stream).unwrap();
    assert_eq!((driver.graph_memory_attribute(0, 0), rig.used_mib()), (Ok(0), 64));
    driver.trim_graph_memory(0).unwrap();
    assert_eq!(rig.used_mib(), 0);
}

#[test]
fn a_plain_allocation_invalidates_all_but_a_relaxed_capture() {
    let rig = Rig::new();
    let mut driver = rig.process();
    let stream = driver.create_stream(0, 1, 0).unwrap();
    for (mode, refusal, end) in [
        (0, Some(Status::STREAM_CAPTURE_UNSUPPORTED), Some(Status::STREAM_CAPTURE_INVALIDATED)),
        (2, None, None),
    ] {
        driver.begin_capture(stream, mode, None, Vec::new()).unwrap();
        assert_eq!(driver.alloc(1, Width::Bits64).err(), refusal);
        assert_eq!(driver.end_capture(stream).err(), end);
    }
}
