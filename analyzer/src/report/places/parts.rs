//! What the memory that an engine has left is for.

use super::Part;
use crate::engines;
use crate::report::Builder;
use crate::rules::Finding;
use crate::units::Bytes;

const OTHER: &str = "other";
const NAMES: [&str; 5] = ["KV cache", "weights", "CUDA graphs", "compute buffers", OTHER];

/// `purpose` is what llama.cpp's functions say of the whole finding.
pub(super) fn of(builder: &Builder, found: &Finding, purpose: Option<&'static str>) -> Vec<Part> {
    let rules = &builder.policies.default.engine_rules;
    let mut table =
        builder.part_table.get_or_init(|| engines::PartTable::new(rules).into()).borrow_mut();
    let whole = [(found.stack, found.bytes)];
    let stacks = found.leftovers().map_or(&whole[..], |left| &left.stacks);
    let parts = stacks.iter().map(|&(stack, bytes)| {
        let name = match table.part_of(&builder.ledger.stacks, stack) {
            engines::Part::Kv => NAMES[0],
            engines::Part::Weights => NAMES[1],
            engines::Part::Graphs => NAMES[2],
            _ => OTHER,
        };
        Part { name: purpose.unwrap_or(name), bytes }
    });
    sum(&parts.collect::<Vec<_>>(), found.bytes)
}

/// The named parts, and as `other` the rest of `total`. There are none unless one has a name.
pub(super) fn sum<'a>(
    parts: impl IntoIterator<Item = &'a Part> + Clone,
    total: Bytes,
) -> Vec<Part> {
    let named = NAMES.into_iter().filter(|name| *name != OTHER).map(|name| {
        let alike = parts.clone().into_iter().filter(|part| part.name == name);
        Part { name, bytes: alike.map(|part| part.bytes).sum() }
    });
    let mut parts: Vec<_> = named.filter(|part| part.bytes != Bytes::ZERO).collect();
    let rest = total - parts.iter().map(|part| part.bytes).sum();
    if !parts.is_empty() && rest != Bytes::ZERO {
        parts.push(Part { name: OTHER, bytes: rest });
    }
    parts
}
