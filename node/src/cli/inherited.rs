//! What a job's tasks inherit from the shell that runs this command.

use rustix::fs::Mode;
use rustix::process::umask;
use troc_model::Text;
use troc_model::internal::Inherited;

use crate::locales;

pub(super) fn of_this_process() -> Inherited {
    let read = |name: &str| std::env::var_os(name).map(Text::from);
    let variables = Inherited::variable_names().filter_map(|name| Some((name.into(), read(name)?))).collect();
    let mut inherited = Inherited { path: read("PATH"), variables, umask: Some(current_umask()) };
    // A locale that does not work in this shell either is not worth a note from every node that lacks it. With
    // `LOCPATH`, the shell may have locales that the machine does not list.
    if read("LOCPATH").is_none() {
        locales::replace_missing(&mut inherited);
    }
    inherited
}

/// A process learns its umask only by setting another.
fn current_umask() -> u32 {
    let current = umask(Mode::RWXG | Mode::RWXO);
    umask(current);
    current.bits()
}
