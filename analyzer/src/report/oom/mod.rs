//! An out-of-memory failure, as the report gives it.
