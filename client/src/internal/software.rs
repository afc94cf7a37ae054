//! Packing a job's software and image into bundles at the node.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use troc_cache::internal::{KnownBlobs, key_of, pack};
use troc_model::internal::Software;
use troc_model::{Input, Text};
use troc_software::internal::{Image, ImageSettings, Selection, Unreachable};

use super::uploads::{Uploader, cannot_store};
use super::{Error, Result, SubmitEvent, printable};

/// While an image is read, the node is asked for its status this often, because the client notices an
/// interruption only during a request.
const INTERRUPTION_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// The software that a user has named for a job. It has been found, but not read.
#[derive(Default)]
pub struct FoundSoftware {
    /// What `--software` names.
    pub selection: Selection,
    /// What `--image` names.
    pub image: Option<Image>,
    /// Whether the selection has a Python program's own modules, with those on its `PYTHONPATH`.
    pub has_python_sources: bool,
}

impl FoundSoftware {
    /// Finds the values of `--software` and `--image`, and a Python program's own modules. What is read is remembered
    /// in `memo_folder`.
    pub fn find(
        software: &[OsString],
        python_sources: &[PathBuf],
        image: Option<&OsStr>,
        memo_folder: Option<&Path>,
    ) -> Result<Self> {
        let selection = Selection::find(software, python_sources, memo_folder).map_err(to_error)?;
        let find_image = |typed: &OsStr| {
            Image::find(typed, memo_folder)
                .map_err(|error| to_error(error.context(format!("--image {}", without_login(typed)))))
        };
        Ok(Self {
            selection,
            image: image.map(find_image).transpose()?,
            has_python_sources: !python_sources.is_empty(),
        })
    }

    /// What may keep the software from running as it does here.
    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.selection.warnings.iter().chain(self.image.iter().flat_map(|image| &image.warning))
    }
}

/// An image's name has no place for a login, but a user may have typed one.
fn without_login(typed: &OsStr) -> String {
    let typed = typed.to_string_lossy();
    let Some((scheme, rest)) = typed.split_once("://") else { return typed.into() };
    let without_digest = rest.rsplit_once("@sha256:").map_or(rest, |(name, _)| name);
    let login_length = without_digest.rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[login_length..])
}

/// A registry that cannot be reached is no fault of the user's.
fn to_error(error: anyhow::Error) -> Error {
    let message = printable(format_args!("{error:#}"));
    let of_request =
        error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()).next();
    match of_request {
        Some(Error::Interrupted) => Error::Interrupted,
        Some(Error::Unreachable(cause)) => Error::Unreachable(cause.clone()),
        _ if Unreachable::is_cause_of(&error) => Error::Io(io::Error::other(message)),
        _ => Error::Refused(message),
    }
}

impl<F: Fn(u64) + Clone + Send + 'static> Uploader<'_, F> {
    /// Stores the bundles, and adds them to a job's `inputs`. Gives what the job's description must say of them.
    pub(super) fn upload_software(
        &mut self,
        found: &FoundSoftware,
        inputs: &mut Vec<(Text, Input)>,
        on_event: &dyn Fn(SubmitEvent),
    ) -> Result<Software> {
        let mut software = found.selection.software.clone();
        for part in &found.selection.parts {
            on_event(SubmitEvent::Packing(part.name.clone()));
            let mut known = self.known_blobs_for(&part.name);
            let bundle = pack(&part.contents, self, &mut known)
                .map_err(|cause| cannot_store(part.name.as_ref(), cause))?;
            inputs.push((part.name.as_str().into(), bundle.input));
        }
        let Some(image) = &found.image else { return Ok(software) };
        let name = format!("--image {}", image.name);
        let (ImageSettings { arch, mut variables, has_apptainer_scripts, has_glibc }, input) =
            self.upload_image(image, &name, on_event)?;
        if let (Some(of_image), Some(of_software)) = (&arch, &software.platform.arch)
            && of_image != of_software
        {
            return Err(Error::refused(printable(format_args!(
                "{name} is built for {of_image}, and the --software for {of_software}"
            ))));
        }
        if software.platform.glibc.is_some() && !has_glibc {
            return Err(Error::refused(printable(format_args!(
                "the --software needs glibc, which {name} does not have; use an image of Debian or the like"
            ))));
        }
        variables.append(&mut software.variables);
        software.variables = variables;
        software.platform.arch = arch.or(software.platform.arch);
        // Tasks use the image's C library, and not their node's.
        software.platform.glibc = None;
        software.has_apptainer_scripts = has_apptainer_scripts;
        software.image = Some(name.as_str().into());
        inputs.push((name.into(), input));
        Ok(software)
    }

    /// An image that the node still has is neither fetched nor read again.
    fn upload_image(
        &mut self,
        image: &Image,
        name: &str,
        on_event: &dyn Fn(SubmitEvent),
    ) -> Result<(ImageSettings, Input)> {
        let mut known = if image.key.is_some() {
            self.known_blobs_for(&"images")
        } else {
            self.known_blobs_for_path("image", image.name.as_ref())
        };
        let key_of_result = key_of(&("settings and input", image.key));
        if let Some(key) = image.key
            && let Some(earlier) = known.memo.get(key_of_result)
            && known.recall(key)?.is_some()
        {
            return Ok(earlier);
        }

        on_event(SubmitEvent::Reading(name.into()));
        // `/tmp` is often in memory, and an image may be larger than that.
        let scratch = self.memo_folder.filter(|folder| std::fs::create_dir_all(folder).is_ok());
        let mut checked_at = Instant::now();
        let mut on_read = |bytes| {
            (self.on_sent)(bytes);
            if checked_at.elapsed() > INTERRUPTION_CHECK_INTERVAL {
                checked_at = Instant::now();
                self.client.node_status()?;
            }
            Ok(())
        };
        let read = image.read(scratch.unwrap_or(&std::env::temp_dir()), &mut on_read);
        let (settings, contents) = read.map_err(|error| to_error(error.context(name.to_owned())))?;

        on_event(SubmitEvent::Packing(name.into()));
        let bundle = pack(&contents, self, &mut known).map_err(|cause| cannot_store(name.as_ref(), cause))?;
        let result = (settings, bundle.input);
        if let Some(key) = image.key {
            known.remember(key, bundle.blobs);
            known.memo.put(key_of_result, &result);
        }
        Ok(result)
    }
}
