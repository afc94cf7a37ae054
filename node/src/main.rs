//! The `troc` binary.

fn main() -> std::process::ExitCode {
    troc::internal::main()
}
