//! Places: the user's lines that lead to an allocation, whichever test, step or process runs them.
//!
//! A *site* has all the user's lines of a stack. Its place leaves out the line in the test or fixture
//! itself, so a cache that many tests call is one place:
//!
//! ```text
//! test_a -> table -> mib      place: table -> mib
//! test_b -> table -> mib      the same place
//! test_c -> mib               place: mib
//! test_d                      place: that line of test_d, since there is no other
//! ```
//!
//! A stack cannot show whether `mib` keeps its memory, as `table` does, or hands it to its caller. So
//! each stack also has an [`Approach`], by which the rules tell a helper's callers apart.

use std::hash::BuildHasher;
use std::ops::Index;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::{Frames, Library, RawFrame};
use crate::ledger::{FrameRef, PlaceId, Table};

/// `FILE:FUNCTION` for each of a place's lines, innermost first. It has no folders and no line
/// numbers, so it survives edits and other checkouts. Empty for a place with no Python line.
pub type PlaceName = Arc<[String]>;

#[derive(Default)]
pub struct Places {
    names: Table<PlaceId, PlaceName>,
    ids: HashMap<Vec<FrameRef>, PlaceId>,
}

/// How one stack reached its place.
#[derive(Clone)]
pub struct Approach {
    /// The test or fixture that called into the place, as `FILE:FUNCTION`.
    pub caller: Option<String>,
    /// The same for stacks that agree in every frame inside that caller, libraries' frames included.
    pub inner_frames: u64,
}

impl Places {
    /// `allocator` and `lines` are the native and the other frames of the stack's site.
    pub(super) fn locate(
        &mut self,
        table: &Frames,
        frames: &[FrameRef],
        library: Option<Library>,
        allocator: &[FrameRef],
        lines: &[FrameRef],
    ) -> (PlaceId, Approach) {
        let own_line =
            callers_line(table, frames, lines).map(|index| (&lines[..index], &lines[index]));
        let inside = frames.iter().position(|frame| own_line.is_some_and(|(_, own)| own == frame));
        let inside = &frames[..inside.unwrap_or(frames.len())];
        let of_libraries = || {
            let is_named = |id: &FrameRef| is_worth_naming(table, *id);
            inside.iter().copied().filter(is_named).collect()
        };
        let called: Vec<_> = match own_line {
            // A test that calls a library directly may be filling that library's cache.
            Some(([], _)) => of_libraries(),
            Some((called, _)) => called.to_vec(),
            None => Vec::new(),
        };
        let (lines, caller) = match own_line {
            Some((_, own)) if !called.is_empty() => (&called[..], function_name(&table[*own])),
            _ => (lines, None),
        };
        let id = *self.ids.entry([allocator, lines].concat()).or_insert_with(|| {
            let mut name: Vec<_> = match library {
                // Whichever collective comes first makes it, so no function of the user's names it.
                Some(Library::Communicator(library)) => vec![library.to_owned()],
                _ => lines.iter().filter_map(|id| function_name(&table[*id])).collect(),
            };
            name.dedup();
            self.names.push(name.into())
        });
        (id, Approach { caller, inner_frames: FixedState::default().hash_one(inside) })
    }
}

impl Index<PlaceId> for Places {
    type Output = PlaceName;

    fn index(&self, id: PlaceId) -> &PlaceName {
        &self.names[id]
    }
}

/// Which of the user's lines is in the test or fixture that a runner called. Decorators of the
/// user's own may stand outside a test.
fn callers_line(table: &Frames, frames: &[FrameRef], lines: &[FrameRef]) -> Option<usize> {
    lines.last().filter(|id| table.kind(**id).is_users_python && table.has_runner(frames))?;
    let is_test = |id: &FrameRef| matches!(&table[*id], RawFrame::Python { function, .. } if function.starts_with("test"));
    lines.iter().rposition(is_test).or(Some(lines.len() - 1))
}

/// PyTorch's functions hand their tensors to their callers, and differ from release to release.
fn is_worth_naming(table: &Frames, id: FrameRef) -> bool {
    !table.kind(id).is_pytorch && table[id].python_file().is_some_and(|file| !file.starts_with('<'))
}

fn function_name(frame: &RawFrame) -> Option<String> {
    let (file, function) = frame.python_function()?;
    Some([file_name(file), ":", function].concat())
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
