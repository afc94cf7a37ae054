//! What a task's environment has besides the variables that its job gives it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::MAX_ARGUMENT_BYTES;
use super::options::is_default;
use super::{JobError, invalid};
use crate::Text;

/// The variables that name a locale. They are listed in full, because people pass secrets through `ssh` under
/// other names that start with `LC_`.
pub const LOCALE_VARIABLES: [&str; 14] = [
    "LANG",
    "LC_ALL",
    "LC_ADDRESS",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_IDENTIFICATION",
    "LC_MEASUREMENT",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NAME",
    "LC_NUMERIC",
    "LC_PAPER",
    "LC_TELEPHONE",
    "LC_TIME",
];

/// `nproc` and OpenMP heed this variable.
const OPENMP_THREADS: &str = "OMP_NUM_THREADS";
/// The variables of the libraries that heed [`OPENMP_THREADS`] while their own is not set.
const OVERRIDING_OPENMP: [&str; 5] = [
    "BLIS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_MAX_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
];
const OTHER_THREAD_VARIABLES: [&str; 7] = [
    "GOMAXPROCS",
    "JULIA_NUM_THREADS",
    "MC_CORES",
    "NUMBA_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "PYTHON_CPU_COUNT",
    "RAYON_NUM_THREADS",
];

/// What tasks inherit from the shell in which their job was submitted. A variable that the job gives wins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Inherited {
    /// The shell's `PATH`.
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<Text>,
    /// Those of `LANG`, `LANGUAGE`, `TZ` and the locale's `LC_` variables that are set.
    #[serde(skip_serializing_if = "is_default")]
    pub variables: BTreeMap<String, Text>,
    /// The permissions that new files do not get.
    #[serde(skip_serializing_if = "is_default")]
    pub umask: Option<u32>,
}

impl Inherited {
    /// The names that [`variables`](Self::variables) may have.
    pub fn variable_names() -> impl Iterator<Item = &'static str> {
        LOCALE_VARIABLES.into_iter().chain(["LANGUAGE", "TZ"])
    }

    /// The variables, in the form in which a job gives its own.
    pub fn env(&self) -> impl Iterator<Item = (Text, Text)> {
        self.variables.iter().map(|(name, value)| (name.as_str().into(), value.clone()))
    }

    pub(super) fn check(&self) -> Result<(), JobError> {
        let is_known = |name: &str| Self::variable_names().any(|known| known == name);
        if let Some(name) = self.variables.keys().find(|name| !is_known(name)) {
            return invalid(format!("tasks do not inherit the variable `{name:.64}`; give it in `env`"));
        }
        let mut values = self.variables.values().chain(&self.path);
        if values.any(|value| value.contains(&0) || value.len() > MAX_ARGUMENT_BYTES) {
            return invalid("an inherited variable holds a NUL byte, or is longer than 128 KiB");
        }
        if self.umask.is_some_and(|umask| umask > 0o777) {
            return invalid("a umask is at most 511, which is 777 in octal");
        }
        Ok(())
    }

    /// What a task inherits if its job gives it the variables `given`. Nothing inherited may outrank those.
    pub(super) fn apart_from(&self, given: &[(Text, Text)]) -> Self {
        let mut inherited = self.clone();
        let variables = &mut inherited.variables;
        if is_given("LANG", given) || is_given("LC_ALL", given) {
            variables.retain(|name, _| name == "TZ");
        } else if LOCALE_VARIABLES.iter().any(|name| is_given(name, given))
            && let Some(locale) = variables.remove("LC_ALL")
        {
            // `LC_ALL` would outrank the given category. `LANG` sets only the other categories.
            variables.retain(|name, _| !name.starts_with("LC_"));
            variables.insert("LANG".into(), locale);
        }
        variables.retain(|name, _| !is_given(name, given));
        if is_given("PATH", given) {
            inherited.path = None;
        }
        inherited
    }
}

/// The variables that tell programs to use `cpus` threads, apart from those that would outrank a `given` one.
pub(super) fn thread_variables(cpus: Option<u32>, given: &[(Text, Text)]) -> Vec<(Text, Text)> {
    let Some(cpus) = cpus else { return Vec::new() };
    let mut names = Vec::from(OTHER_THREAD_VARIABLES);
    if !is_given(OPENMP_THREADS, given) {
        names.push(OPENMP_THREADS);
        names.extend(OVERRIDING_OPENMP);
    }
    // numexpr refuses to start with more threads than its maximum.
    if is_given("NUMEXPR_MAX_THREADS", given) || is_given("NUMEXPR_NUM_THREADS", given) {
        names.retain(|name| !name.starts_with("NUMEXPR_"));
    }
    names.retain(|name| !is_given(name, given));
    names.into_iter().map(|name| (name.into(), cpus.to_string().into())).collect()
}

fn is_given(name: &str, given: &[(Text, Text)]) -> bool {
    given.iter().any(|(other, _)| other[..] == *name.as_bytes())
}
