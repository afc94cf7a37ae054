//! What a reader needs to repeat a measurement: its command and its machine.

use std::fs;

use troc_model::Text;
use troc_model::units::Size;

pub(crate) fn cores() -> u64 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64)
}

/// This program's command line, on one line.
pub(crate) fn command() -> String {
    let words = std::env::args_os().skip(1).map(|word| Text::from(word).shell_word().to_string());
    one_line(&std::iter::once("troc-testnet".into()).chain(words).collect::<Vec<_>>().join(" "))
}

pub(crate) fn hardware() -> String {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let system = rustix::system::uname();
    let model = cpuinfo.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1));
    let model = model.map_or(system.machine().to_string_lossy(), |model| model.trim().into());
    let memory = rustix::system::sysinfo();
    let memory = Size(memory.totalram * u64::from(memory.mem_unit));
    format!("{} cores of {model}, {memory} of memory, Linux {}", cores(), system.release().to_string_lossy())
}

/// Spells out control characters, which XML forbids and which would end a line of Markdown.
pub(crate) fn one_line(text: &str) -> String {
    let spell = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(spell).collect()
}

pub(crate) fn warn_of_debug_build() {
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build; measure with `cargo build --release`");
    }
}
