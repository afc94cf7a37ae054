//! Noticing a glob that the shell has expanded after an option that takes one path.
//!
//! In `-i ref.fa* -- bwa`, the option gets the first match, and the second would become the program.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use troc_client::internal::{normalize_path, printable};

use super::print::note;
use crate::failure::refuse;

const GLOB_OPTIONS: [&str; 6] = ["-i", "--input", "-w", "--writable-input", "-o", "--output"];
const PATH_OPTIONS: [&str; 2] = ["--use", "--table"];

/// Refuses a command line whose program seems to be the second match of an unquoted glob. If that file could be
/// run, this at most warns, since a command need not have `--` before it. `command` is the end of this process's
/// arguments.
pub(super) fn check(command: &[OsString], inputs: &[OsString]) -> Result<()> {
    let words: Vec<OsString> = std::env::args_os().collect();
    let (Some([.., option, value]), Some(program)) = (words.strip_suffix(command), command.first()) else {
        return Ok(());
    };
    let option = option.to_string_lossy();
    let remedy = if GLOB_OPTIONS.contains(&&*option) {
        format!("quote the glob, as in {option} 'ref.fa*', or give {option} before each path")
    } else if PATH_OPTIONS.contains(&&*option) {
        format!("give {option} before each path")
    } else {
        return Ok(());
    };
    let program = Path::new(program);
    if program.symlink_metadata().is_err() || Path::new(value).symlink_metadata().is_err() {
        return Ok(());
    }
    let name = printable(program.display());
    if !could_run(program, inputs) {
        refuse!("{option} takes one path, so {name} would be run as the program; {remedy}");
    }
    if command.iter().any(|word| word == "--") && program.parent() == Path::new(value).parent() {
        note!(
            "warning: {option} takes one path, so {name} is run as the program; if you meant a file, {remedy}"
        );
    }
    Ok(())
}

/// Whether a task could run `program`: it is on the `PATH`, or is an executable that is absolute or may be
/// shipped.
fn could_run(program: &Path, inputs: &[OsString]) -> bool {
    if !program.as_os_str().as_encoded_bytes().contains(&b'/') {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        return std::env::split_paths(&search_path).any(|folder| is_executable(&folder.join(program)));
    }
    let may_ship_it = |input: &OsString| {
        let is_pattern = input.as_encoded_bytes().iter().any(|byte| b"{*?[".contains(byte));
        let input = normalize_path(input.as_ref());
        is_pattern || input == Path::new(".") || normalize_path(program).starts_with(input)
    };
    is_executable(program) && (program.is_absolute() || inputs.iter().any(may_ship_it))
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}
