//! Lookup in fixture trees.
