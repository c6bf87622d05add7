//! What an engine's memory is for.

use std::ops::{Index, IndexMut};

use crate::units::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Weights,
    /// What the engine's own machinery keeps: the sampler's tables, input buffers, workspaces.
    Buffers,
    Kv,
    Graphs,
    Communication,
    Transients,
    Other,
}

impl Part {
    pub const NAMED: [(Self, &str); 7] = [
        (Self::Weights, "weights"),
        (Self::Kv, "kv"),
        (Self::Graphs, "graphs"),
        (Self::Communication, "communication"),
        (Self::Transients, "transients"),
        (Self::Buffers, "buffers"),
        (Self::Other, "other"),
    ];
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Parts([Bytes; Part::NAMED.len()]);

impl Index<Part> for Parts {
    type Output = Bytes;

    fn index(&self, part: Part) -> &Bytes {
        &self.0[part as usize]
    }
}

impl IndexMut<Part> for Parts {
    fn index_mut(&mut self, part: Part) -> &mut Bytes {
        &mut self.0[part as usize]
    }
}

impl Parts {
    pub fn sum(&self) -> Bytes {
        self.0.into_iter().sum()
    }

    pub(super) fn change(&mut self, part: Part, change: i64) {
        self[part] = self[part].moved(Bytes(change.unsigned_abs()), change > 0);
    }

    /// Gives a part its exact size. The difference is rounding, which counts among the buffers.
    pub(super) fn refine(&mut self, part: Part, exact: Bytes) {
        self[Part::Buffers] = self[Part::Buffers] + self[part] - exact;
        self[part] = exact;
    }

    /// What stays for the engine's life, apart from its weights, its pool and its graphs.
    pub(super) fn machinery(&self) -> Bytes {
        self[Part::Buffers] + self[Part::Communication] + self[Part::Other]
    }

    pub(super) fn resident(&self) -> Bytes {
        self[Part::Weights] + self.machinery()
    }
}
