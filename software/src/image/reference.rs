//! The ways to name an image.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use bstr::ByteSlice;
use troc_model::Text;

use super::manifest::parse_digest;
use super::oci_layout::OciLayout;

pub(super) const DOCKER_HUB: &str = "docker.io";
const DEFAULT_TAG: &str = "latest";
const FORMS: &str = "docker://NAME:TAG, oci:FOLDER:TAG, docker-archive:FILE, a .sif file or a folder";

#[derive(Debug, PartialEq)]
pub(super) enum Location {
    Registry(Reference),
    /// A folder, and the tag of one of its images.
    OciLayout(PathBuf, Option<String>),
    /// A file that `docker save` has written, and the name of one of its images.
    DockerArchive(PathBuf, Option<String>),
    Sif(PathBuf),
    Folder(PathBuf),
}

/// An image in a registry.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Reference {
    /// The registry's host, with any port.
    pub(super) registry: String,
    pub(super) repository: String,
    pub(super) tag: Option<String>,
    pub(super) digest: Option<String>,
}

impl Location {
    pub(super) fn parse(typed: &OsStr) -> Result<Self> {
        let bytes = typed.as_encoded_bytes();
        let (scheme, rest) = bytes.split_once_str(":").unwrap_or((b"", bytes));
        let path = Path::new(typed);
        Ok(match &scheme.to_ascii_lowercase()[..] {
            b"docker" if rest.starts_with(b"//") => {
                Self::Registry(Reference::parse(&rest[2..].to_str_lossy())?)
            }
            b"oci" => {
                let (folder, tag) = split_off_tag(rest);
                Self::OciLayout(folder, tag)
            }
            b"docker-archive" => {
                let (file, name) = split_off_tag(rest);
                Self::DockerArchive(file, name)
            }
            _ if OciLayout::is_at(path) => Self::OciLayout(path.into(), None),
            _ if path.is_dir() => Self::Folder(path.into()),
            _ if path.exists() => Self::Sif(path.into()),
            b"docker-daemon" => {
                bail!("no container engine is asked; use `docker save`, and give docker-archive:FILE")
            }
            _ if OciLayout::is_at(&split_off_tag(bytes).0) => bail!("write oci:{}", typed.display()),
            _ if !bytes.ends_with(b".sif") && Reference::parse(&typed.to_string_lossy()).is_ok() => {
                bail!(
                    "there is no such file or folder; for an image in a registry, write docker://{}",
                    typed.display()
                )
            }
            _ => bail!("there is no such file or folder; an image is {FORMS}"),
        })
    }
}

/// Splits `PATH:TAG`. Both may hold a colon, so the path is the longest start that exists.
fn split_off_tag(text: &[u8]) -> (PathBuf, Option<String>) {
    let path_until = |end: usize| Text::from(&text[..end]).as_path().to_owned();
    let colons: Vec<usize> = text.find_iter(":").collect();
    let mut ends = [text.len()].into_iter().chain(colons.iter().rev().copied());
    let end = ends.find(|&end| path_until(end).exists()).or(colons.first().copied()).unwrap_or(text.len());
    let tag = text.get(end + 1..).filter(|tag| !tag.is_empty());
    (path_until(end), tag.map(|tag| tag.to_str_lossy().into()))
}

impl Reference {
    /// Reads `[HOST/]NAME[:TAG][@DIGEST]`, with Docker's defaults.
    fn parse(text: &str) -> Result<Self> {
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        if let Some(digest) = digest {
            ensure!(
                digest.starts_with("sha256:"),
                "after `@` comes a digest; for a login, use `docker login`"
            );
            parse_digest(digest)?;
        }
        let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (registry, name) =
            name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((DOCKER_HUB, name));
        let (repository, tag) = name.split_once(':').map_or((name, None), |(name, tag)| (name, Some(tag)));
        let is_made_of = |word: &str, signs: &str| {
            !word.is_empty()
                && word
                    .chars()
                    .all(|character| character.is_ascii_alphanumeric() || signs.contains(character))
        };
        let is_name =
            |word: &str| is_made_of(word, "._-") && !word.starts_with('.') && word == word.to_lowercase();
        ensure!(is_made_of(registry, ".-:[]"), "`{registry}` is not a registry's address");
        ensure!(
            repository.split('/').all(is_name),
            "an image's name has lower-case letters, digits and `._-/`"
        );
        ensure!(
            tag.is_none_or(|tag| is_made_of(tag, "._-") && !tag.starts_with('.')),
            "a tag has letters, digits and `._-`"
        );
        let registry = canonical_host(registry);
        let is_official = registry == DOCKER_HUB && !repository.contains('/');
        Ok(Self {
            repository: if is_official { format!("library/{repository}") } else { repository.into() },
            registry,
            tag: tag.or(digest.is_none().then_some(DEFAULT_TAG)).map(String::from),
            digest: digest.map(String::from),
        })
    }

    /// The whole name, without any digest.
    pub(super) fn name(&self) -> String {
        let tag = self.tag.as_ref().map(|tag| format!(":{tag}")).unwrap_or_default();
        format!("docker://{}/{}{tag}", self.registry, self.repository)
    }
}

/// Gives one spelling for the names that a registry goes by.
pub(super) fn canonical_host(host: &str) -> String {
    match &*host.to_lowercase() {
        "index.docker.io" | "registry-1.docker.io" | "registry.hub.docker.com" => DOCKER_HUB.into(),
        other => other.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gets_the_defaults_of_docker() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (typed, whole) in [
            ("python", "docker://docker.io/library/python:latest"),
            ("python:3.12-slim", "docker://docker.io/library/python:3.12-slim"),
            ("rocker/r-ver:4", "docker://docker.io/rocker/r-ver:4"),
            ("index.docker.io/debian", "docker://docker.io/library/debian:latest"),
            ("Quay.io/bio/bwa:0.7--h1_1", "docker://quay.io/bio/bwa:0.7--h1_1"),
            ("localhost:5000/a/b", "docker://localhost:5000/a/b:latest"),
            (&format!("localhost/a@{digest}"), "docker://localhost/a"),
        ] {
            assert_eq!(Reference::parse(typed).expect("it is a name").name(), whole);
        }
    }

    #[test]
    fn a_name_that_could_change_a_request_is_refused() {
        for typed in [
            "",
            "a/../b",
            "a?b",
            "a:b/c:d?e",
            "a:..",
            "Python",
            "a@sha256:12",
            "me:secret@host.example/a",
            "h#.x/a",
        ] {
            assert!(Reference::parse(typed).is_err(), "{typed}");
        }
    }
}
