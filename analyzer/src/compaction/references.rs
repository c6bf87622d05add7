//! Pairs each record that takes a reference to a block with the record that gives it up, and with the
//! records without which the ledger could not tell which block is meant.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use foldhash::HashMap;
use gputrace_format::{Key, Memory, Target, Time};
use smallvec::SmallVec;

use super::candidates::{Candidates, Number};
use super::instants::Instant;

/// A descriptor may be on its way to its importer for this long after its exporter has let go.
const TRANSIT: Duration = Duration::from_secs(60);

/// One log's.
#[derive(Default)]
pub struct References {
    /// Each name's references, the latest last.
    keys: HashMap<Key, SmallVec<[Number; 1]>>,
    tensors: HashMap<u64, Number>,
    /// By address, with their lengths.
    mappings: BTreeMap<u64, (u64, Number)>,
    /// The `Freeing` that belongs to the next release or unmapping.
    freeing: Option<Number>,
}

/// The whole run's.
#[derive(Default)]
pub struct Exports {
    /// Each token's export, and the reference that it was made from.
    tokens: HashMap<u64, (Number, Number)>,
    in_transit: VecDeque<Instant>,
}

impl Exports {
    pub fn in_transit(&self, now: Time) -> impl Iterator<Item = Number> {
        self.in_transit.iter().filter(move |it| now.since(it.time) < TRANSIT).map(|it| it.number)
    }

    pub fn forget_dropped(&mut self, kept: &Candidates, now: Time) {
        self.in_transit.retain(|export| now.since(export.time) < TRANSIT);
        self.tokens.retain(|_, (export, _)| kept.has(*export));
    }
}

impl References {
    /// Takes the latest candidate, in the `span` that is open. Says whether it is about references.
    pub fn note(
        &mut self,
        kept: &mut Candidates,
        exports: &mut Exports,
        memory: &Memory,
        now: Instant,
        span: Option<Number>,
    ) -> bool {
        let number = now.number;
        if matches!(memory, Memory::Release { .. } | Memory::Unmap { .. }) {
            self.freeing.take().inspect(|freeing| kept.need(number, *freeing));
        }
        match *memory {
            Memory::Allocate { key, .. } => self.rename(kept, key, number, span),
            Memory::Release { key } => {
                let references = self.keys.get_mut(&key);
                references.and_then(SmallVec::pop).inspect(|taken| kept.close(*taken, number));
                if self.keys.get(&key).is_some_and(SmallVec::is_empty) {
                    self.keys.remove(&key);
                }
            }
            Memory::Tensor { address, .. } => {
                kept.open_in(number, span);
                // The ledger counts a tensor that is a whole allocation only once.
                self.named(Key::Pointer(address)).inspect(|whole| kept.need(number, *whole));
                self.tensors.insert(address, number).inspect(|old| kept.close(*old, number));
            }
            Memory::TensorEnd { address } => {
                self.tensors.remove(&address).inspect(|made| kept.close(*made, number));
            }
            Memory::Freeing { .. } => self.freeing = Some(number),
            Memory::Retain { handle, address } => {
                let block = self.find(Target::Address(address));
                self.add(kept, Key::Handle(handle), number, block);
            }
            Memory::Map { address, bytes, handle } => {
                self.unmap(kept, address, bytes.max(1), number);
                kept.open(number);
                self.named(Key::Handle(handle)).inspect(|block| kept.need(number, *block));
                self.mappings.insert(address, (bytes, number));
            }
            Memory::Unmap { address, bytes } => self.unmap(kept, address, bytes, number),
            Memory::Export { target, token, descriptor } => {
                let Some(block) = self.find(target) else { return true };
                let is_known = exports.tokens.get(&token).is_some_and(|(_, of)| *of == block);
                if let Some(descriptor) = descriptor {
                    self.rename(kept, Key::Descriptor(descriptor), number, None);
                }
                kept.need(number, block);
                if !is_known {
                    // An import may come at any time in the block's life.
                    kept.need(block, number);
                    exports.tokens.insert(token, (number, block));
                    exports.in_transit.extend(descriptor.map(|_| now));
                }
            }
            Memory::Import { key, token, .. } => {
                let export = token.and_then(|token| exports.tokens.get(&token));
                self.add(kept, key, number, export.map(|(export, _)| *export));
            }
            Memory::Bind { binding, target } => {
                kept.open(number);
                let blocks = [self.named(binding.holder), self.find(target)];
                blocks.into_iter().flatten().for_each(|block| kept.need(number, block));
            }
            _ => return false,
        }
        true
    }

    pub fn freeing(&self) -> Option<Number> {
        self.freeing
    }

    /// A name that is given anew has lost its earlier block.
    fn rename(&mut self, kept: &mut Candidates, key: Key, number: Number, span: Option<Number>) {
        kept.open_in(number, span);
        let earlier = self.keys.insert(key, [number].into());
        earlier.into_iter().flatten().for_each(|earlier| kept.close(earlier, number));
    }

    fn add(&mut self, kept: &mut Candidates, key: Key, number: Number, through: Option<Number>) {
        kept.open(number);
        through.inspect(|needed| kept.need(number, *needed));
        self.keys.entry(key).or_default().push(number);
    }

    fn unmap(&mut self, kept: &mut Candidates, address: u64, bytes: u64, number: Number) {
        let range = address..address.saturating_add(bytes);
        let starts: Vec<_> = self.mappings.range(range).map(|(start, _)| *start).collect();
        let ended = starts.iter().filter_map(|start| self.mappings.remove(start));
        ended.for_each(|(_, mapping)| kept.close(mapping, number));
    }

    fn named(&self, key: Key) -> Option<Number> {
        self.keys.get(&key)?.first().copied()
    }

    /// The reference through which the ledger finds that block.
    fn find(&self, target: Target) -> Option<Number> {
        let address = match target {
            Target::Handle(handle) => return self.named(Key::Handle(handle)),
            Target::Address(address) => address,
        };
        let mapped = self.mappings.range(..=address).next_back();
        let mapped = mapped.filter(|(start, (bytes, _))| address - **start < *bytes);
        mapped.map(|(_, (_, mapping))| *mapping).or(self.named(Key::Pointer(address))).or_else(
            || self.named(*self.keys.keys().filter(|key| **key < Key::Pointer(address)).max()?),
        )
    }
}
