//! Which of the host's paths a sandboxed task sees.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use troc_model::Text;

use crate::Trust;
use crate::layout::MOUNTED;

/// The system's programs and libraries, and what they read. A final `*` stands for any rest of a name.
/// `/etc` is not shown whole, as it holds secrets that the node's user may be allowed to read.
#[rustfmt::skip]
const SYSTEM: &[(&str, &[&str])] = &[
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
/// What the node's own user does not see at the top. `/run` is full of the sockets of services.
const KEPT_BACK: [&str; 5] = ["dev", "proc", "run", MOUNTED, HOST];
/// The parts of `/run` that hold files.
const IN_RUN: [&str; 2] = ["/run/current-system", "/run/media"];
/// The devices that every task has.
pub(crate) const DEVICES: [&str; 5] = ["/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];
/// Each task has these folders to itself, in memory.
pub(crate) const SCRATCH: [&str; 2] = ["/tmp", "/dev/shm"];
/// The folder, in a task's root, that holds what it sees of the host's [`SCRATCH`].
pub(crate) const HOST: &str = ".host";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sight {
    pub(crate) trust: Trust,
    pub(crate) exposed: Vec<Text>,
    /// Real paths, which no task sees whatever they lie in.
    pub(crate) hidden: Vec<Text>,
}

impl Sight {
    /// The paths that are shown and exist, each with its real path.
    pub(crate) fn shown(&self) -> Vec<(PathBuf, PathBuf)> {
        let mut paths: Vec<PathBuf> = self.exposed.iter().map(|path| path.as_path().into()).collect();
        for (folder, names) in SYSTEM {
            paths.extend(entries(folder, |name| names.iter().any(|pattern| matches(pattern, name))));
        }
        if self.trust == Trust::OwnUser {
            paths.extend(entries("/", |name| !KEPT_BACK.iter().any(|kept| kept.as_bytes() == name)));
            paths.extend(IN_RUN.map(PathBuf::from));
        }
        let resolved = paths.into_iter().filter_map(|path| Some((path.canonicalize().ok()?, path)));
        // A link may lead to what must never be shown whole.
        let is_safe =
            |real: &Path| real.parent().is_some() && !real.starts_with("/proc") && real != Path::new("/dev");
        resolved.filter(|(real, _)| is_safe(real)).map(|(real, path)| (path, real)).collect()
    }

    /// A test of whether a path exists, and a task sees it.
    pub(crate) fn test(&self) -> impl Fn(&Path) -> bool {
        let shown = self.shown();
        let is_shown = move |path: &Path| {
            shown.iter().any(|(named, real)| path.starts_with(named) || path.starts_with(real))
                && !self.hidden.iter().any(|hidden| path.starts_with(hidden.as_path()))
        };
        move |path| is_shown(path) && path.canonicalize().is_ok_and(|real| is_shown(&real))
    }
}

fn entries(folder: &str, is_wanted: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(move |entry| is_wanted(entry.file_name().as_encoded_bytes())).map(|entry| entry.path())
}

fn matches(pattern: &str, name: &[u8]) -> bool {
    pattern.strip_suffix('*').map_or(pattern.as_bytes() == name, |start| name.starts_with(start.as_bytes()))
}
