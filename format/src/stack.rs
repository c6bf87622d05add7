//! Stacks and their parts. Each id is a hash of what it names, so that threads and processes agree
//! on ids without talking. A log defines an id before it uses it, and may define it again.

use serde::{Deserialize, Serialize};

macro_rules! content_id {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        pub struct $name(#[serde(with = "postcard::fixint::le")] pub u64);
    )*};
}

content_id! {
    /// Valid within one log.
    StackId;
    /// An executable or shared library.
    ModuleId;
    /// A Python function.
    CodeId;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Frame {
    /// `address` lies within the calling instruction, in the addresses of the ELF file.
    Native { module: ModuleId, address: u64 },
    /// `line` is zero for an instruction that has none.
    Python { code: CodeId, line: u32 },
    /// Code outside every module, such as a compiler's output at run time.
    Generated,
    /// The stack went on beyond the depth limit.
    Truncated,
}
