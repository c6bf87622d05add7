//! A stand-in for the documented CUDA runtime API. libcudart needs NVIDIA's private export tables,
//! which the simulator refuses; preloaded, this library answers in its place.
//!
//! It is loaded into every process of a simulated run, so it has no constructor, and it exports no
//! driver call.

#[macro_use]
mod driver;

mod api;
mod args;
mod context;
mod properties;
mod status;
