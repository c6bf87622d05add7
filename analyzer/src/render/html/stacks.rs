//! The page's stacks and frames, each stored once.

use std::hash::Hash;
use std::rc::Rc;

use foldhash::HashMap;
use serde::{Serialize, Serializer};

use crate::render::{place, plain};
use crate::report::{Frame, Origin};

/// A list that has one item for each key.
pub struct Interned<Key, Item> {
    items: Vec<Item>,
    indexes: HashMap<Key, usize>,
}

impl<Key, Item> Default for Interned<Key, Item> {
    fn default() -> Self {
        Self { items: Vec::new(), indexes: HashMap::default() }
    }
}

impl<Key: Hash + Eq, Item> Interned<Key, Item> {
    pub fn index(&mut self, key: Key, item: impl FnOnce(&Key) -> Item) -> usize {
        *self.indexes.entry(key).or_insert_with_key(|key| {
            self.items.push(item(key));
            self.items.len() - 1
        })
    }
}

impl<Key, Item: Serialize> Serialize for Interned<Key, Item> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.items.serialize(out)
    }
}

type FrameKey<'a> = (&'a str, Option<&'a str>, Option<u32>, Option<&'a str>, bool);

#[derive(Default, Serialize)]
pub struct Stacks<'a> {
    frames: Interned<FrameKey<'a>, PageFrame>,
    stacks: Interned<Stack, Stack>,
    /// The report's stacks share their frames, so an address saves comparing the names again.
    #[serde(skip)]
    by_address: HashMap<*const Frame, usize>,
}

#[derive(Serialize)]
struct PageFrame {
    label: String,
    source: Option<String>,
    library: Option<String>,
    is_users: bool,
    is_python: bool,
    has_line: bool,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Stack {
    site: Option<usize>,
    frames: Vec<usize>,
}

impl<'a> Stacks<'a> {
    pub fn stack(&mut self, origin: &'a Origin) -> usize {
        let site = origin.distinct_site.as_ref().map(|site| self.frame(site));
        let frames = origin.stack.iter().map(|frame| self.shared_frame(frame)).collect();
        self.stacks.index(Stack { site, frames }, Stack::clone)
    }

    fn shared_frame(&mut self, frame: &'a Rc<Frame>) -> usize {
        self.by_address.get(&Rc::as_ptr(frame)).copied().unwrap_or_else(|| {
            let index = self.frame(frame);
            *self.by_address.entry(Rc::as_ptr(frame)).or_insert(index)
        })
    }

    fn frame(&mut self, frame: &'a Frame) -> usize {
        let Frame { function, file, line, module, source, is_users } = frame;
        let key = (function.as_str(), file.as_deref(), *line, module.as_deref(), *is_users);
        self.frames.index(key, |_| PageFrame {
            label: plain(&place(frame)),
            source: source.as_deref().map(plain),
            library: library(frame).map(plain),
            is_users: *is_users,
            is_python: module.is_none() && file.is_some(),
            has_line: line.is_some(),
        })
    }
}

/// `libtorch_cuda` for a native frame, `torch` for an installed package's, or else the file's stem.
fn library(frame: &Frame) -> Option<&str> {
    let path = frame.module.as_ref().or(frame.file.as_ref())?;
    let name = match path.rsplit_once("-packages/").filter(|_| frame.module.is_none()) {
        Some((_, installed)) => installed.split('/').next(),
        None => path.rsplit('/').next(),
    };
    name?.split('.').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folded_frame_is_named_for_its_package_or_its_shared_library() {
        for (file, module, name) in [
            (Some("/venv/site-packages/torch/nn/linear.py"), None, Some("torch")),
            (Some("/venv/site-packages/six.py"), None, Some("six")),
            (Some("/usr/lib/python3.12/threading.py"), None, Some("threading")),
            (Some("a.cpp"), Some("/venv/site-packages/torch/lib/libc10.so.1"), Some("libc10")),
            (None, None, None),
        ] {
            let (file, module) = (file.map(Into::into), module.map(Into::into));
            let (function, line, source) = (String::new(), None, None);
            assert_eq!(
                library(&Frame { function, file, line, module, source, is_users: false }),
                name
            );
        }
    }
}
