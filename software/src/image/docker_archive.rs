//! Images in a tar archive, as `docker save` writes them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use tar::EntryType;
use troc_model::internal::bundle::MAX_BUNDLE_BYTES;
use troc_model::units::Size;

use super::manifest::{Configuration, parse_document, read_document};
use super::root::{Root, temporary_file, without_dots};
use super::{ImageSettings, layers};

const MAX_MEMBERS: usize = 100_000;

/// One image, as the archive's `manifest.json` lists it.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    config: PathBuf,
    repo_tags: Option<Vec<String>>,
    layers: Vec<PathBuf>,
}

struct Archive {
    file: File,
    /// The offset and size of each file in the archive.
    members: HashMap<PathBuf, (u64, u64)>,
    /// A layer that the archive has twice is a link to its first copy.
    links: HashMap<PathBuf, PathBuf>,
}

/// Applies the layers of the archive's only image, or of the one with a name.
pub(super) fn read(
    path: &Path,
    name: Option<&str>,
    scratch: &Path,
    root: &mut Root,
) -> Result<ImageSettings> {
    let archive =
        Archive::open(path, scratch).context("it is not an archive that `docker save` has written")?;
    let listing = archive
        .member("manifest.json".as_ref())
        .context("`docker export` writes no image; use `docker save`")?;
    let images: Vec<Listed> = parse_document(&read_document(listing, None)?)?;
    let image = choose(&images, name)?;
    let configuration: Configuration = parse_document(&read_document(archive.member(&image.config)?, None)?)?;
    for (layer, digest) in image.layers.iter().zip(configuration.layer_digests(image.layers.len())?) {
        layers::apply(archive.member(layer)?, digest, root)
            .with_context(|| format!("layer {}", layer.display()))?;
    }
    Ok(configuration.into_settings())
}

fn choose<'a>(images: &'a [Listed], name: Option<&str>) -> Result<&'a Listed> {
    let tags = |image: &'a Listed| image.repo_tags.iter().flatten().map(String::as_str);
    let is_meant = |tag: &str, name: &str| {
        [name.to_owned(), format!("{name}:latest")]
            .iter()
            .any(|name| tag == name || tag.ends_with(&format!("/{name}")))
    };
    let meant: Vec<&Listed> = images
        .iter()
        .filter(|image| name.is_none_or(|name| tags(image).any(|tag| is_meant(tag, name))))
        .collect();
    let [image] = meant[..] else {
        let all: Vec<&str> = images.iter().flat_map(tags).collect();
        bail!("write docker-archive:FILE:NAME with one of its images, which are: {:.500}", all.join(", "));
    };
    Ok(image)
}

impl Archive {
    fn open(path: &Path, scratch: &Path) -> Result<Self> {
        let mut file = File::open(path)?;
        let mut start = Vec::new();
        (&file).take(4).read_to_end(&mut start)?;
        file.rewind()?;
        // The members are read out of order, which a compressed archive does not allow.
        if layers::is_compressed(&start) {
            let mut plain = temporary_file(scratch)?;
            let size = io::copy(&mut layers::decompressed(file)?.take(MAX_BUNDLE_BYTES), &mut plain)?;
            ensure!(size < MAX_BUNDLE_BYTES, "it takes more than the limit of {}", Size(MAX_BUNDLE_BYTES));
            plain.rewind()?;
            file = plain;
        }
        let (mut members, mut links) = (HashMap::new(), HashMap::new());
        for (count, entry) in tar::Archive::new(&file).entries_with_seek()?.enumerate() {
            ensure!(count < MAX_MEMBERS, "it has more than {MAX_MEMBERS} members");
            let entry = entry?;
            let name = without_dots(&entry.path()?);
            if let Some(target) = entry.link_name()? {
                let is_symbolic = entry.header().entry_type() == EntryType::Symlink;
                let start = name.parent().filter(|_| is_symbolic).unwrap_or(Path::new(""));
                links.insert(name.clone(), without_dots(&start.join(target)));
            } else {
                members.insert(name, (entry.raw_file_position(), entry.size()));
            }
        }
        Ok(Self { file, members, links })
    }

    fn member(&self, name: &Path) -> Result<impl Read> {
        let name = without_dots(name);
        let found = self.members.get(self.links.get(&name).unwrap_or(&name));
        let &(offset, size) = found.with_context(|| format!("the archive has no {}", name.display()))?;
        (&self.file).seek(SeekFrom::Start(offset))?;
        Ok((&self.file).take(size))
    }
}
