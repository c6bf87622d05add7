//! A stand-in for the documented CUDA runtime API and for NVIDIA's math libraries. They all need
//! private export tables, which the simulator refuses; preloaded, this library answers in their
//! place.
//!
//! It is loaded into every process of a simulated run, so it has no constructor, and it exports no
//! driver call.

#[macro_use]
mod driver;

mod api;
mod args;
mod context;
mod dlsym;
mod launch;
mod libraries;
mod properties;
mod status;
