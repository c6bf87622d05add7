//! A simulated CUDA driver and NVML in one library. `docs/reference/simulator.md` is the manual.
//!
//! `api` and `nvml` are the C edge. `driver` models one process's view of the cards, and `machine`
//! is what all processes share.

mod api;
mod args;
mod books;
mod card;
mod config;
mod driver;
mod fork;
mod machine;
mod mapping;
mod nvml;
mod status;
mod twin;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        fork::watch();
        twin::find();
    }
    on_load
};
