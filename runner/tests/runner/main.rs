//! Real tasks in real folders.
#![cfg(test)]

mod cues;
mod fixture;
mod inherited;
mod isolation;
mod keepers;
mod limits;
mod machines;
mod mounts;
mod paths;
mod processes;
mod programs;
mod released;

/// The test harness owns `main`, so a supervisor takes over just before it.
#[used]
#[allow(unsafe_code)]
// SAFETY: the C library calls each function in this section once, after Rust's own has saved the arguments.
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn enter() {
        troc_runner::keep_if_asked();
    }
    enter
};
