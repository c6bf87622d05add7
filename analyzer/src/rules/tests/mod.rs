//! The ledger and the rules on made-up records, with no process. The expected findings are in
//! `snapshots/`; `INSTA_UPDATE=always cargo test` rewrites them, to be read before a commit.

mod any_order;
mod oom;
mod runs;
mod spans;
