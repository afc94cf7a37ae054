//! The end-to-end tests are in `tests/e2e`. They run the binaries that `cargo test --workspace` builds.
