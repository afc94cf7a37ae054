//! Decides which of the host's paths a sandboxed task sees.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use troc_model::Text;

use crate::Trust;
use crate::layout::{HOST_TEMP_MOUNT, SOFTWARE_MOUNT, TASK_FOLDER_MOUNT};

/// The system's programs and libraries, and the files that they read, as folders with the names of their
/// visible entries. A final `*` matches any rest of a name.
/// Only parts of `/etc` are visible, because it holds secrets that the node's user may be allowed to read.
#[rustfmt::skip]
const SYSTEM_PATHS: &[(&str, &[&str])] = &[
    ("/", &["bin", "lib", "lib32", "lib64", "libx32", "sbin", "usr"]),
    ("/gnu", &["store"]),
    ("/nix", &["store"]),
    ("/etc", &[
        "ImageMagick*", "R", "alternatives", "ca-certificates", "crypto-policies", "debian_version", "fonts",
        "gai.conf", "group", "host.conf", "hosts", "java*", "ld-musl*", "ld.so.cache", "ld.so.conf*",
        "locale.alias", "localtime", "magic", "matplotlibrc", "mime.types", "nsswitch.conf", "openmpi",
        "os-release", "passwd", "perl", "protocols", "python*", "resolv.conf", "services", "terminfo", "texmf",
        "timezone",
    ]),
    ("/etc/pki", &["ca-trust", "java"]),
    ("/etc/pki/tls", &["cert.pem", "certs", "openssl.cnf"]),
    ("/etc/ssl", &["cert.pem", "certs", "openssl.cnf"]),
    ("/sys/devices/system", &["cpu", "node"]),
    ("/sys/kernel/mm", &["transparent_hugepage"]),
    ("/var/cache", &["fontconfig"]),
    ("/var/lib", &["ghostscript", "texmf"]),
];
/// What a task with an image sees of the host's system.
const SYSTEM_PATHS_IN_IMAGE: &[(&str, &[&str])] = &[
    ("/etc", &["hosts", "resolv.conf"]),
    ("/sys/devices/system", &["cpu", "node"]),
    ("/sys/kernel/mm", &["transparent_hugepage"]),
];

/// What NVIDIA's driver reads about the cards, besides `/proc/driver/nvidia`.
const GPU_PATHS: &[(&str, &[&str])] =
    &[("/sys/bus/pci", &["devices"]), ("/sys/devices", &["pci*"]), ("/sys/module", &["nvidia*"])];

/// The entries of the host's `/` that even the node's own user does not see. `/run` is among them because
/// it is full of the sockets of services.
const HIDDEN_FROM_OWN_USER: [&str; 6] =
    ["dev", "proc", "run", TASK_FOLDER_MOUNT, HOST_TEMP_MOUNT, SOFTWARE_MOUNT];
/// The parts of `/run` that hold ordinary files, which the node's own user does see.
const FILE_FOLDERS_IN_RUN: [&str; 2] = ["/run/current-system", "/run/media"];
/// The devices that every task has.
pub(crate) const DEVICES: [&str; 5] = ["/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];
/// Each task has these folders to itself, in memory.
pub(crate) const TEMP_FOLDERS: [&str; 2] = ["/tmp", "/dev/shm"];

/// The rules for which of the host's paths a task sees.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct VisiblePaths {
    pub(crate) trust: Trust,
    /// The paths in the setting `sandbox.expose`, and the devices of the task's GPUs.
    pub(crate) exposed: Vec<Text>,
    /// True if an image takes the place of the host's system, and of its user's files.
    pub(crate) has_image: bool,
    /// Canonical paths that no task sees, even if they lie in a visible folder.
    pub(crate) hidden: Vec<Text>,
}

/// A file or folder of the host's that tasks see.
pub(crate) struct VisiblePath {
    /// The path as it is listed, which may lead through links.
    pub(crate) listed: PathBuf,
    pub(crate) canonical: PathBuf,
}

impl VisiblePaths {
    /// Lists the visible paths that exist. A hidden path may lie in one of them.
    pub(crate) fn list(&self) -> Vec<VisiblePath> {
        let mut paths: Vec<PathBuf> = self.exposed.iter().map(|path| path.as_path().into()).collect();
        let system = if self.has_image { SYSTEM_PATHS_IN_IMAGE } else { SYSTEM_PATHS };
        let for_gpus = if self.shows_gpus() { GPU_PATHS } else { &[] };
        for (folder, patterns) in system.iter().chain(for_gpus) {
            paths.extend(entries(folder, |name| patterns.iter().any(|pattern| matches(pattern, name))));
        }
        if self.trust == Trust::OwnUser && !self.has_image {
            let is_hidden = |name: &[u8]| HIDDEN_FROM_OWN_USER.iter().any(|hidden| hidden.as_bytes() == name);
            paths.extend(entries("/", |name| !is_hidden(name)));
            paths.extend(FILE_FOLDERS_IN_RUN.map(PathBuf::from));
        }
        let mut visible = Vec::new();
        for listed in paths {
            if let Ok(canonical) = listed.canonicalize()
                && is_safe_to_show(&canonical)
            {
                visible.push(VisiblePath { listed, canonical });
            }
        }
        visible
    }

    pub(crate) fn shows_gpus(&self) -> bool {
        self.exposed.iter().any(|path| path.starts_with(b"/dev/nvidia"))
    }

    /// Lists the visible paths once, and returns a function that says whether a path exists and is visible.
    pub(crate) fn checker(&self) -> impl Fn(&Path) -> bool {
        let visible = self.list();
        let is_visible = move |path: &Path| {
            visible.iter().any(|outer| path.starts_with(&outer.listed) || path.starts_with(&outer.canonical))
                && !self.hidden.iter().any(|hidden| path.starts_with(hidden.as_path()))
        };
        move |path| is_visible(path) && path.canonicalize().is_ok_and(|canonical| is_visible(&canonical))
    }
}

/// Returns the path in the sandbox of a host's path. The two differ only under `/tmp` and `/dev/shm`, because
/// each task has its own folders there.
pub(crate) fn path_in_sandbox(host_path: &Path) -> PathBuf {
    if TEMP_FOLDERS.iter().any(|temp_folder| host_path.starts_with(temp_folder)) {
        under(&Path::new("/").join(HOST_TEMP_MOUNT), host_path)
    } else {
        host_path.into()
    }
}

/// Appends a path to a folder, even if the path is absolute.
pub(crate) fn under(folder: &Path, path: &Path) -> PathBuf {
    folder.join(path.strip_prefix("/").unwrap_or(path))
}

/// A listed path may be a link to `/`, `/proc` or `/dev`, which no task may see whole.
fn is_safe_to_show(canonical: &Path) -> bool {
    canonical.parent().is_some() && !canonical.starts_with("/proc") && canonical != Path::new("/dev")
}

/// Lists the entries of a folder whose names are wanted. A folder that cannot be read has none.
fn entries(folder: &str, is_wanted: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(move |entry| is_wanted(entry.file_name().as_encoded_bytes())).map(|entry| entry.path())
}

fn matches(pattern: &str, name: &[u8]) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix.as_bytes()),
        None => name == pattern.as_bytes(),
    }
}
