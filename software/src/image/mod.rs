//! Container images, from a registry or from this machine, read into the contents of one bundle.
//!
//! No layer is ever extracted here. Its entries are applied to a list in memory, and the bytes of its files go into
//! one temporary file. So no path or link in a layer can reach anything.

mod docker_archive;
mod folder;
mod layers;
mod logins;
mod manifest;
mod oci_layout;
mod reference;
mod registry;
mod root;
mod sif;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use troc_cache::internal::{Contents, Links, Memo, key_of};
use troc_model::{Digest, Text};

use self::manifest::Manifest;
use self::oci_layout::OciLayout;
use self::reference::{Location, Reference};
use self::registry::Registry;
pub use self::registry::Unreachable;
use self::root::Root;
use crate::gathering::version_of;

/// The folder in which an image of Apptainer's has the scripts that set its variables.
const APPTAINER_SCRIPTS: &str = ".singularity.d/env";

/// What an image says of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ImageSettings {
    /// The architecture that the image is built for, if that is known.
    pub arch: Option<String>,
    /// The image's variables.
    pub variables: BTreeMap<String, Text>,
    /// Whether the image sets its variables in Apptainer's scripts.
    pub has_apptainer_scripts: bool,
    /// Whether the image has the GNU C library.
    pub has_glibc: bool,
}

enum Source {
    /// An image in a registry. Its reference always has a digest.
    Registry(Reference),
    OciLayout(OciLayout, Manifest),
    DockerArchive(PathBuf, Option<String>),
    Sif(PathBuf),
    Folder(PathBuf),
}

/// An image that has been found, but not read.
pub struct Image {
    /// The image as it was named. The name of an image with a manifest ends in that manifest's digest.
    pub name: String,
    /// Identifies the contents: two images with the same key are the same. A folder has no key, nor has a
    /// file that may still be changing.
    pub key: Option<Digest>,
    /// Why this may not be the image that the user means.
    pub warning: Option<String>,
    source: Source,
}

impl Image {
    /// Finds the image that a user has named. A tag is looked up now, and its digest is remembered in `memo_folder`.
    pub fn find(typed: &OsStr, memo_folder: Option<&Path>) -> Result<Self> {
        let name = typed.display().to_string();
        let of_file = |format: &str, file: &Path, tag: &Option<String>| {
            let version = version_of(file, Links::Follow)?;
            anyhow::Ok(version.wait_until_stable().then(|| key_of(&(format, version, tag))))
        };
        let (key, source) = match Location::parse(typed)? {
            Location::Registry(reference) => return Self::find_in_registry(reference, memo_folder),
            Location::OciLayout(folder, tag) => {
                let mut layout = OciLayout::open(folder)?;
                let (digest, manifest) = layout.find(tag.as_deref())?;
                return Ok(Self::pinned(&name, &digest, Source::OciLayout(layout, manifest)));
            }
            Location::DockerArchive(file, tag) => {
                (of_file("docker-archive", &file, &tag)?, Source::DockerArchive(file, tag))
            }
            Location::Sif(file) => (of_file("sif", &file, &None)?, Source::Sif(file)),
            Location::Folder(folder) => (None, Source::Folder(folder)),
        };
        Ok(Self { name, key, warning: None, source })
    }

    fn pinned(name: &str, digest: &str, source: Source) -> Self {
        let key = key_of(&("image", digest, std::env::consts::ARCH));
        Self { name: format!("{name}@{digest}"), key: Some(key), warning: None, source }
    }

    fn find_in_registry(reference: Reference, memo_folder: Option<&Path>) -> Result<Self> {
        let name = reference.name();
        let mut warning = None;
        let digest = match reference.digest.clone() {
            Some(digest) => digest,
            None => {
                let mut memo = Memo::open(memo_folder, &"tags of images");
                match Registry::open(&reference).and_then(|mut registry| registry.find(&reference)) {
                    Ok((digest, _)) => {
                        memo.put(key_of(&name), &digest);
                        digest
                    }
                    Err(error) => {
                        let last =
                            memo.get::<String>(key_of(&name)).filter(|_| Unreachable::is_cause_of(&error));
                        let Some(digest) = last else { return Err(error) };
                        warning = Some(format!("{name} is taken to be {digest}, as it last was: {error:#}"));
                        digest
                    }
                }
            }
        };
        let source = Source::Registry(Reference { digest: Some(digest.clone()), ..reference });
        Ok(Self { warning, ..Self::pinned(&name, &digest, source) })
    }

    /// Reads the image. Temporary files go to `scratch`. `on_read` is told each number of bytes read, and may end the
    /// reading with an error.
    pub fn read(
        &self,
        scratch: &Path,
        on_read: &mut dyn FnMut(u64) -> std::io::Result<()>,
    ) -> Result<(ImageSettings, Contents)> {
        let mut root = Root::new(scratch, on_read)?;
        let mut settings = match &self.source {
            Source::Registry(reference) => {
                let mut registry = Registry::open(reference)?;
                let (_, manifest) = registry.find(reference)?;
                manifest.apply(&mut registry, &mut root)?
            }
            Source::OciLayout(layout, manifest) => manifest.apply(&mut layout.clone(), &mut root)?,
            Source::DockerArchive(file, tag) => {
                docker_archive::read(file, tag.as_deref(), scratch, &mut root)?
            }
            Source::Sif(file) => sif::read(file, &mut root)?,
            Source::Folder(folder) => folder::read(folder, &mut root)?,
        };
        let contents = root.into_contents();
        settings.has_apptainer_scripts = contents.contains_key(Path::new(APPTAINER_SCRIPTS));
        settings.has_glibc = contents.keys().any(|path| path.ends_with("libc.so.6"));
        Ok((settings, contents))
    }
}
