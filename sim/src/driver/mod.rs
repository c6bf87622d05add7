//! One process's driver. Work completes inside the call that submits it.
//!
//! Memory is on the books for as long as the value that stands for it exists, so the rules on what
//! keeps what alive are the ownership of [`block::Block`].

mod addresses;
mod allocation;
mod array;
pub mod array_shape;
mod block;
mod capture;
mod context;
mod copy;
pub mod device;
mod event;
mod external;
pub mod graph;
mod graph_exec;
mod handles;
mod host;
mod ipc;
mod linear;
pub mod location;
mod module;
mod multicast;
pub mod pointer;
mod pool;
mod primary;
pub mod process;
mod reserve;
mod stream;
#[cfg(test)]
mod tests;
pub mod thread;
mod vmm;

pub use addresses::Width;
pub use handles::Handle;
pub use ipc::Ticket;
pub use vmm::GRANULARITY;

use crate::card::Card;
use crate::machine::Account;
use handles::Handles;
use std::collections::BTreeMap;
use std::rc::Rc;

pub type Address = u64;

/// A card, numbered as this process sees it.
pub type Ordinal = i32;

pub struct Driver {
    account: Rc<Account>,
    devices: Vec<device::Device>,
    addresses: addresses::Addresses,
    allocations: BTreeMap<Address, allocation::Allocation>,
    reservations: BTreeMap<Address, vmm::Reservation>,
    contexts: Handles<context::Context>,
    streams: Handles<stream::Stream>,
    events: Handles<event::Event>,
    captures: Vec<capture::Capture>,
    pools: Handles<pool::Pool>,
    pool_choices: Vec<pool::Choice>,
    generics: Handles<vmm::Generic>,
    arrays: Handles<array::Array>,
    graphs: Handles<graph::Graph>,
    nodes: Handles<graph::Node>,
    execs: Handles<graph_exec::Exec>,
    externals: Handles<external::External>,
    modules: Handles<()>,
    last_id: u64,
    zeroes_scalars: bool,
    /// Whether, in the call in progress, the null stream is the thread's own.
    per_thread_stream: bool,
    /// A host function to run once the lock is released, since it may wait for another thread.
    callback: Option<Box<dyn FnOnce()>>,
}

impl Driver {
    fn new(account: Rc<Account>, cards: &[Card]) -> Self {
        let mut driver = Self {
            account,
            devices: Vec::new(),
            addresses: addresses::Addresses::default(),
            allocations: BTreeMap::new(),
            reservations: BTreeMap::new(),
            contexts: Handles::new(1),
            streams: Handles::new(2),
            events: Handles::new(3),
            captures: Vec::new(),
            pools: Handles::new(4),
            pool_choices: Vec::new(),
            generics: Handles::new(5),
            arrays: Handles::new(6),
            graphs: Handles::new(7),
            nodes: Handles::new(8),
            execs: Handles::new(9),
            externals: Handles::new(10),
            modules: Handles::new(11),
            last_id: 0,
            zeroes_scalars: crate::config::zeroes_scalars(),
            per_thread_stream: false,
            callback: None,
        };
        cards.iter().for_each(|&card| driver.add_device(card));
        driver
    }

    /// Unlike handles and addresses, ids are never reused.
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}
