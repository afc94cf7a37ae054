//! A run
