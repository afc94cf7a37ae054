//! The variables that activating a conda or pixi environment sets.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use serde::Deserialize;
use troc_cache::internal::{Links, Memo, key_of};
use troc_model::Text;

use crate::command_output::output_of;
use crate::gathering::version_of;

/// Sources the scripts that it is given, and prints all variables. What the scripts print goes to stderr.
const SOURCE_AND_PRINT: &str = r#"troc_scripts=("$@"); set --; for troc_script in "${troc_scripts[@]}"; do . "$troc_script" >&2; done; exec /usr/bin/env -0"#;
/// The shell sets these itself, or they mean nothing in a task.
const SHELL_VARIABLES: [&str; 6] = ["HOME", "OLDPWD", "PS1", "PWD", "SHLVL", "_"];
const SYSTEM_PATH: &str = "/usr/bin:/bin";

pub(crate) type Variables = BTreeMap<String, Text>;

/// The file in which `conda env config vars set` keeps its variables.
#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    env_vars: BTreeMap<String, String>,
}

/// Gives the environment's variables. `PATH` has only the folders that activating puts in front.
pub(crate) fn variables_of(prefix: &Path, memo: &mut Memo) -> Result<Variables> {
    let name = prefix.file_name().unwrap_or_default();
    let mut variables = Variables::from([
        ("CONDA_PREFIX".into(), prefix.into()),
        ("CONDA_DEFAULT_ENV".into(), name.to_owned().into()),
        ("PATH".into(), prefix.join("bin").as_path().into()),
    ]);
    let mut stated = BTreeMap::<String, String>::new();
    for file in files_in(&prefix.join("etc/conda/env_vars.d"), "json") {
        stated.append(&mut read_json(&file)?);
    }
    let state = prefix.join("conda-meta/state");
    if state.exists() {
        stated.append(&mut read_json::<State>(&state)?.env_vars);
    }
    // conda marks a variable that was unset again with this value.
    variables.extend(
        stated
            .into_iter()
            .filter(|(_, value)| value != "***unset***")
            .map(|(name, value)| (name, value.into())),
    );

    let scripts = files_in(&prefix.join("etc/conda/activate.d"), "sh");
    if scripts.is_empty() {
        return Ok(variables);
    }
    // Some scripts take seconds, and rewrite files of the environment. They are run again only if one has changed,
    // or if a package has been installed.
    let watched = scripts.iter().cloned().chain([prefix.join("conda-meta")]);
    let versions = watched.map(|path| version_of(&path, Links::Follow)).collect::<Result<Vec<_>>>()?;
    let key = key_of(&("activation", &variables, &versions));
    if let Some(known) = memo.get(key) {
        return Ok(known);
    }
    let is_stable = versions.iter().all(|version| version.wait_until_stable());
    let variables = run_scripts(&scripts, variables).context("cannot activate it")?;
    if is_stable {
        memo.put(key, &variables);
    }
    Ok(variables)
}

/// The scripts get none of this process's variables but `HOME`, so that no secret can end up among the results.
fn run_scripts(scripts: &[PathBuf], variables: Variables) -> Result<Variables> {
    let mut bash = Command::new("/bin/bash");
    bash.args(["-c", SOURCE_AND_PRINT, "activate"]).args(scripts).current_dir("/").env_clear();
    bash.envs(variables.iter().map(|(name, value)| (name, value.as_os_str())));
    bash.envs(std::env::var_os("HOME").map(|home| ("HOME", home)));
    bash.env("PATH", Text([&variables["PATH"][..], b":", SYSTEM_PATH.as_bytes()].concat()).as_os_str());
    let mut found = Variables::new();
    for (name, value) in output_of(&mut bash)?.split_str("\0").filter_map(|entry| entry.split_once_str("=")) {
        let name = name.to_str_lossy();
        if name == "PATH" {
            found.insert(name.into(), Text(value.replace(format!(":{SYSTEM_PATH}"), "")));
        } else if !SHELL_VARIABLES.contains(&&*name) {
            found.insert(name.into(), value.into());
        }
    }
    anyhow::ensure!(found.contains_key("PATH"), "a script in its etc/conda/activate.d ends the shell");
    Ok(found)
}

/// The files with an extension in a folder, in the order of their names.
fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<PathBuf> =
        entries.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
    files.sort();
    files
}

fn read_json<T: serde::de::DeserializeOwned>(file: &Path) -> Result<T> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(file)?)?);
    read().with_context(|| format!("cannot read {}", file.display()))
}
