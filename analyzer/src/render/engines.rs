//! An engine's breakdown and budget, for a terminal.
