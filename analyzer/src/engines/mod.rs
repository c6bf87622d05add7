//! Inference engines: how each is known, and how it sizes its pool.
