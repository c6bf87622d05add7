//! Layouts for CI systems.
