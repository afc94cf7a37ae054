//! The software that travels with a job: environments, programs and a container image.
//!
//! The files travel as [bundles](crate::internal::bundle). Each bundle is one more input of the job, under a
//! name that no task sees.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Component;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::MAX_TASK_BYTES;
use super::options::is_default;
use super::{JobError, invalid};
use crate::{Input, Text};

/// The most bundles that a job may have.
const MAX_BUNDLES: usize = 256;
const MAX_LINK_LEVELS_UP: usize = 8;
const DEFAULT_IMAGE_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Reads the scripts in which an Apptainer image sets its variables. The first argument goes in front of the
/// `PATH` that they leave, the assignments up to `--` override them, and the rest is the command. The folders that
/// troc has put in `PATH` and `LD_LIBRARY_PATH`, such as the one of the GPUs' driver, stay there.
const APPTAINER_LAUNCHER: &str = r#"
set_up() { for script in /.singularity.d/env/*.sh; do [ ! -f "$script" ] || . "$script"; done; }
troc_programs=$PATH troc_libraries=$LD_LIBRARY_PATH
unset LD_LIBRARY_PATH
set_up
[ "$PATH" = "$troc_programs" ] || PATH=$1$PATH:$troc_programs
[ -z "$troc_libraries" ] || export "LD_LIBRARY_PATH=$troc_libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
shift
while [ "$1" != -- ]; do export "$1"; shift; done
shift
exec "$@""#;

/// A version of the GNU C library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct Glibc {
    pub major: u16,
    pub minor: u16,
}

impl Glibc {
    /// Reads a version such as `2.17` or `2.2.5`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.trim().split('.').map(|number| number.parse().ok());
        Some(Self { major: numbers.next()??, minor: numbers.next()?? })
    }
}

impl fmt::Display for Glibc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// What a job's software needs of a node. It is sent as it is, so its fields can never change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Platform {
    /// The processor's architecture, as rules know it in `node.arch`. Scripts alone need none.
    pub arch: Option<String>,
    /// The oldest C library that will do.
    pub glibc: Option<Glibc>,
}

impl Platform {
    /// Why the software cannot run on a node with this architecture and C library, if it cannot.
    pub fn why_not_on(&self, arch: &str, glibc: Option<Glibc>) -> Option<String> {
        if let Some(needed) = self.arch.as_ref().filter(|needed| *needed != arch) {
            return Some(format!("it is {arch}, and the job's software is built for {needed}"));
        }
        let needed = self.glibc.filter(|&needed| glibc < Some(needed))?;
        let present = glibc.map_or("no glibc".into(), |version| format!("glibc {version}"));
        Some(format!("it has {present}, and the job's software needs glibc {needed}"))
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.arch.as_deref().unwrap_or("any architecture"))?;
        self.glibc.map_or(Ok(()), |version| write!(f, " and glibc {version} or later"))
    }
}

/// A job's software, as its submitter has packed it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Software {
    /// The name of the input that is the root of each task's file system.
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<Text>,
    /// Whether the image sets its variables in Apptainer's scripts.
    #[serde(skip_serializing_if = "is_default")]
    pub has_apptainer_scripts: bool,
    /// The names of the inputs whose files appear at their own paths. A later one covers an earlier one.
    pub bundles: Vec<Text>,
    /// The variables that the image and the environments set. Those that the job gives win.
    pub variables: BTreeMap<String, Text>,
    /// The folders that come first in `PATH`.
    pub program_folders: Vec<Text>,
    /// The folders that are added to `LD_LIBRARY_PATH`.
    pub library_folders: Vec<Text>,
    /// Links in each task's working folder, with their targets. With them, a relative path leads to the
    /// software as it does in the submitter's folder.
    pub links: Vec<(Text, Text)>,
    /// What the software needs of a node.
    pub platform: Platform,
}

/// The software of one task. It is sent as it is, so its fields can never change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskSoftware {
    /// The bundle that is the root of the task's file system.
    pub image: Option<Input>,
    /// The bundles whose files appear at their own paths.
    pub bundles: Vec<Input>,
    /// The folders that come first in `PATH`, unless the task's variables set `PATH`.
    pub program_folders: Vec<Text>,
    /// The links in the task's working folder, with their targets.
    pub links: Vec<(Text, Text)>,
    /// What the software needs of a node.
    pub platform: Platform,
}

impl TaskSoftware {
    /// The image and the other bundles.
    pub fn all_bundles(&self) -> impl Iterator<Item = &Input> {
        self.image.iter().chain(&self.bundles)
    }

    /// True if the task has no software.
    pub fn is_empty(&self) -> bool {
        self.all_bundles().next().is_none()
    }
}

/// Whether a path can be that of a link to a task's software: a few `..`, if any, and then only names.
pub fn is_link_path(path: &Text) -> bool {
    let components = path.as_path().components();
    let levels_up = components.clone().take_while(|component| *component == Component::ParentDir).count();
    let mut names = components.skip(levels_up).peekable();
    levels_up <= MAX_LINK_LEVELS_UP
        && names.peek().is_some()
        && names.all(|name| matches!(name, Component::Normal(_)))
}

impl Software {
    /// The names of all the software's inputs.
    pub fn input_names(&self) -> impl Iterator<Item = &Text> {
        self.image.iter().chain(&self.bundles)
    }

    /// True if the job has no software.
    pub fn is_empty(&self) -> bool {
        self.input_names().next().is_none()
    }

    pub(super) fn check(&self) -> Result<(), JobError> {
        if self.is_empty() && *self != Self::default() {
            return invalid("the job's software has neither an image nor a bundle");
        }
        if self.bundles.len() > MAX_BUNDLES {
            return invalid(format!("a job's software may have at most {MAX_BUNDLES} parts"));
        }
        if self.variables.keys().any(|name| name.is_empty() || name.contains(['=', '\0'])) {
            return invalid("the job's software sets a variable without a proper name");
        }
        if !self.links.iter().all(|(path, _)| is_link_path(path)) {
            return invalid("a link to the job's software must have a plain relative path");
        }
        let links = self.links.iter().flat_map(|(path, target)| [path, target]);
        let folders = self.program_folders.iter().chain(&self.library_folders);
        let texts: Vec<&Text> = self.variables.values().chain(folders).chain(links).collect();
        let names_bytes: usize = self.variables.keys().map(String::len).sum();
        let bytes = names_bytes + texts.iter().map(|text| text.len()).sum::<usize>();
        if bytes > MAX_TASK_BYTES / 2 || texts.iter().any(|text| text.contains(&0)) {
            return invalid("the variables of the job's software take over 1 MiB, or hold a NUL byte");
        }
        Ok(())
    }

    pub(super) fn for_task(&self, inputs: &BTreeMap<Text, Input>) -> TaskSoftware {
        TaskSoftware {
            image: self.image.as_ref().map(|name| inputs[name].clone()),
            bundles: self.bundles.iter().map(|name| inputs[name].clone()).collect(),
            program_folders: self.program_folders.clone(),
            links: self.links.clone(),
            platform: self.platform.clone(),
        }
    }

    /// A task's variables: the software's, and then the `given` ones, which win.
    pub(super) fn variables_with(&self, given: Vec<(Text, Text)>) -> Vec<(Text, Text)> {
        let mut own = self.variables.clone();
        if self.image.is_some() {
            let of_image = own.remove("PATH").unwrap_or(DEFAULT_IMAGE_PATH.into());
            own.insert("PATH".into(), join_folders(self.program_folders.iter().chain([&of_image])));
        }
        let mut variables: Vec<(Text, Text)> =
            own.into_iter().map(|(name, value)| (name.into(), value)).collect();
        variables.extend(given);
        if !self.library_folders.is_empty() {
            let name = Text::from("LD_LIBRARY_PATH");
            let earlier = variables.iter().rfind(|(other, _)| *other == name).map(|(_, value)| value);
            let folders = join_folders(earlier.into_iter().chain(&self.library_folders));
            variables.push((name, folders));
        }
        variables
    }

    /// The command that starts a task's `argv`, with the variables that the job has `given`.
    pub(super) fn command_for(&self, argv: Vec<Text>, given: &[(Text, Text)]) -> Vec<Text> {
        if !self.has_apptainer_scripts {
            return argv;
        }
        let first_folders = self.program_folders.iter().flat_map(|folder| folder.iter().chain(b":"));
        let mut command: Vec<Text> = ["/bin/sh", "-c", APPTAINER_LAUNCHER, "sh"].map(Text::from).into();
        command.push(Text(first_folders.copied().collect()));
        // A shell cannot set any other name, so the image's scripts leave such a variable alone.
        let is_shell_name = |name: &Text| {
            name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_') && !name[0].is_ascii_digit()
        };
        for (name, value) in
            given.iter().filter(|(name, _)| is_shell_name(name) && name[..] != *b"LD_LIBRARY_PATH")
        {
            command.push(Text([&name[..], b"=", value].concat()));
        }
        command.push("--".into());
        command.extend(argv);
        command
    }
}

/// Joins folders, or lists of them, as `PATH` does. An empty entry would mean the working folder, and is left out.
pub fn join_folders<'a>(folders: impl IntoIterator<Item = &'a Text>) -> Text {
    let folders = folders.into_iter().filter(|folder| !folder.is_empty());
    Text(folders.map(|folder| &folder[..]).collect::<Vec<_>>().join(&b':'))
}
