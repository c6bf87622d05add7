//! A run as one file, which gives the same report anywhere.
