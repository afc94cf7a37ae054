//! Images in a folder, as `skopeo copy` and `umoci` write them.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::manifest::{BlobSource, Descriptor, Index, Manifest, parse_digest, parse_document, read_document};

const TAG_ANNOTATION: &str = "org.opencontainers.image.ref.name";

#[derive(Clone)]
pub(super) struct OciLayout(PathBuf);

impl OciLayout {
    pub(super) fn is_at(folder: &Path) -> bool {
        folder.join("oci-layout").is_file()
    }

    pub(super) fn open(folder: PathBuf) -> Result<Self> {
        ensure!(Self::is_at(&folder), "{} is not a folder with a file `oci-layout`", folder.display());
        Ok(Self(folder))
    }

    /// Gives the digest and the manifest of the image with a tag. A folder with one image needs no tag.
    pub(super) fn find(&mut self, tag: Option<&str>) -> Result<(String, Manifest)> {
        let mut index: Index = parse_document(&read_document(self.open_file("index.json")?, None)?)?;
        let tag_of = |image: &Descriptor| image.annotations.get(TAG_ANNOTATION).cloned();
        let mut tags: Vec<String> = index.manifests.iter().filter_map(tag_of).collect();
        tags.sort();
        tags.dedup();
        index.manifests.retain(|image| tag.is_none() || tag_of(image).as_deref() == tag);
        if index.manifests.is_empty() || tag.is_none() && tags.len() > 1 {
            bail!("write oci:FOLDER:TAG with one of its tags, which are: {:.500}", tags.join(", "));
        }
        let digest = index.choose()?.digest.clone();
        let document = read_document(self.open_blob(&digest)?, Some(&digest))?;
        Ok((digest, Manifest::resolve(document, self)?))
    }

    fn open_file(&self, name: &str) -> Result<File> {
        let path = self.0.join(name);
        File::open(&path).with_context(|| format!("cannot read {}", path.display()))
    }
}

impl BlobSource for OciLayout {
    fn open_manifest(&mut self, digest: &str) -> Result<Box<dyn Read + '_>> {
        self.open_blob(digest)
    }

    fn open_blob(&mut self, digest: &str) -> Result<Box<dyn Read + '_>> {
        Ok(Box::new(self.open_file(&format!("blobs/sha256/{}", parse_digest(digest)?))?))
    }
}
