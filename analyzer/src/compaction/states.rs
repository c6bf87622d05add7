//! Records that tell of a state of their process, each in the place of the one before.

use foldhash::{HashMap, HashSet};
use gputrace_format::{Census, KvCall, PoolId, Record};

use super::candidates::{Candidates, Number};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Topic {
    Title,
    Census,
    Collecting,
    KvCache(u64),
    Reserve(PoolId),
    /// An opaque pool's own count, on one device.
    Count(String, u32),
}

/// One log's.
#[derive(Default)]
pub struct States {
    latest: HashMap<Topic, Number>,
    /// The amounts that nothing lower has followed yet, the latest last.
    amounts: HashMap<Topic, Vec<(u64, Number)>>,
    /// The llama.cpp contexts whose latest call was refused.
    refusing: HashSet<u64>,
    census: Option<Census>,
    /// The ids of the stacks and the functions that the log has defined.
    defined: HashSet<(bool, u64)>,
    /// The primary contexts that have been retained since any context ended.
    primaries: HashSet<u64>,
}

impl States {
    /// The record is in force until the next on its topic. Gives the one before it.
    pub fn replace(
        &mut self,
        kept: &mut Candidates,
        topic: Topic,
        number: Number,
    ) -> Option<Number> {
        kept.open(number);
        self.latest.insert(topic, number).inspect(|earlier| kept.end(*earlier, number))
    }

    /// An amount needs the next that is lower, so that what is kept never overstates it.
    pub fn measure(&mut self, kept: &mut Candidates, topic: Topic, number: Number, amount: u64) {
        let amounts = self.amounts.entry(topic.clone()).or_default();
        while let Some((_, higher)) = amounts.pop_if(|(earlier, _)| *earlier > amount) {
            kept.need(higher, number);
        }
        amounts.push((amount, number));
        self.replace(kept, topic, number);
    }

    /// The record that ends a topic is kept only with those before it.
    pub fn finish(&mut self, kept: &mut Candidates, topic: &Topic, number: Number) {
        let amounts = self.amounts.remove(topic).into_iter().flatten();
        amounts.for_each(|(_, earlier)| kept.need(earlier, number));
        self.latest.remove(topic).inspect(|earlier| kept.close(*earlier, number));
    }

    /// A refusal needs the call that fitted after it, or else it would seem to last.
    pub fn kv_call(&mut self, kept: &mut Candidates, context: u64, call: KvCall, number: Number) {
        let was_refusing = self.refusing.remove(&context);
        if call == KvCall::Freed {
            return self.finish(kept, &Topic::KvCache(context), number);
        }
        let earlier = self.replace(kept, Topic::KvCache(context), number);
        match call {
            KvCall::Refused { .. } => _ = self.refusing.insert(context),
            _ => {
                _ = earlier.filter(|_| was_refusing).inspect(|earlier| kept.need(*earlier, number))
            }
        }
    }

    /// Only the last of a row of like censuses says more than the first: that they all still lived.
    pub fn census(&mut self, kept: &mut Candidates, census: &Census, number: Number) {
        let is_like =
            |it: &Census| it.alive == census.alive && it.fork_holders == census.fork_holders;
        kept.open(number);
        if self.census.as_ref().is_some_and(is_like) {
            self.latest
                .insert(Topic::Census, number)
                .inspect(|earlier| kept.end(*earlier, *earlier));
        } else {
            self.latest.remove(&Topic::Census);
            self.census = Some(census.clone());
        }
    }

    /// Whether the record tells the ledger nothing new.
    pub fn is_repeated(&mut self, record: &Record) -> bool {
        use gputrace_format::Memory::{Context, ContextEnd, PrimaryContextEnd};
        match *record {
            Record::Stack { id, .. } => !self.defined.insert((true, id.0)),
            Record::Code { id, .. } => !self.defined.insert((false, id.0)),
            Record::Memory(Context { handle, primary: true, .. }) => !self.primaries.insert(handle),
            Record::Memory(ContextEnd { .. } | PrimaryContextEnd { .. }) => {
                self.primaries.clear();
                false
            }
            _ => false,
        }
    }

    pub fn forget_dropped(&mut self, kept: &Candidates) {
        self.amounts.values_mut().for_each(|all| all.retain(|(_, number)| kept.has(*number)));
    }
}
