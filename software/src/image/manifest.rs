//! The JSON documents of an OCI or Docker image: indexes, manifests and configurations.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use troc_model::Digest;

use super::root::Root;
use super::{ImageSettings, layers};

const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
/// An index may list other indexes, up to this many levels.
const MAX_INDEX_DEPTH: usize = 4;
const MAX_LAYERS: usize = 1024;
/// Names of architectures in images, with the names that rules know them by where those differ.
const ARCHITECTURES: [(&str, &str); 5] = [
    ("amd64", "x86_64"),
    ("arm64", "aarch64"),
    ("ppc64le", "powerpc64"),
    ("loong64", "loongarch64"),
    ("386", "x86"),
];
/// The sandbox sets these variables, so the image's values are dropped.
const OWN_VARIABLES: [&str; 2] = ["HOME", "TMPDIR"];

/// Where an image's documents and layers come from.
pub(super) trait BlobSource {
    fn open_manifest(&mut self, digest: &str) -> Result<Box<dyn Read + '_>>;

    fn open_blob(&mut self, digest: &str) -> Result<Box<dyn Read + '_>>;
}

#[derive(Deserialize)]
pub(super) struct Descriptor {
    pub(super) digest: String,
    platform: Option<Platform>,
    #[serde(default)]
    pub(super) annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Platform {
    architecture: String,
    os: String,
}

/// A list of images, such as one for each architecture.
#[derive(Deserialize)]
pub(super) struct Index {
    pub(super) manifests: Vec<Descriptor>,
}

#[derive(Deserialize)]
pub(super) struct Manifest {
    config: Descriptor,
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Document {
    Manifest(Manifest),
    Index(Index),
}

#[derive(Deserialize)]
pub(super) struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    config: Option<RunConfiguration>,
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct RunConfiguration {
    #[serde(rename = "Env")]
    env: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct RootFs {
    /// The digest of each layer before it is compressed.
    diff_ids: Option<Vec<String>>,
}

pub(super) fn parse_digest(text: &str) -> Result<Digest> {
    let digest = text.strip_prefix("sha256:").and_then(|hex| hex.parse().ok());
    digest.with_context(|| format!("`{text:.80}` is not `sha256:` and 64 hexadecimal digits"))
}

/// Reads a whole document. If it has a digest, that is checked.
pub(super) fn read_document(source: impl Read, digest: Option<&str>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_DOCUMENT_BYTES, "a description of the image is larger than 16 MiB");
    if let Some(digest) = digest {
        ensure!(Digest::of(&bytes) == parse_digest(digest)?, "{digest} does not match its digest");
    }
    Ok(bytes)
}

pub(super) fn parse_document<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).context("it is not an OCI or Docker image of a current format")
}

fn arch_named(name: &str) -> &str {
    ARCHITECTURES.iter().find(|(of_images, _)| *of_images == name).map_or(name, |(_, ours)| ours)
}

impl Index {
    /// The image for this machine's architecture, or else the only one for Linux.
    pub(super) fn choose(&self) -> Result<&Descriptor> {
        let is_for_linux =
            |image: &&Descriptor| image.platform.as_ref().is_none_or(|platform| platform.os == "linux");
        let images: Vec<&Descriptor> = self.manifests.iter().filter(is_for_linux).collect();
        let arch = std::env::consts::ARCH;
        let is_native = |image: &&&Descriptor| {
            image.platform.as_ref().is_some_and(|platform| arch_named(&platform.architecture) == arch)
        };
        match (images.iter().find(is_native), &images[..]) {
            (Some(image), _) | (None, [image]) => Ok(image),
            _ => bail!("it has no build for Linux on {arch}; name another build by its digest"),
        }
    }
}

impl Manifest {
    /// Goes from an index or a manifest to the manifest of one image.
    pub(super) fn resolve(mut document: Vec<u8>, source: &mut dyn BlobSource) -> Result<Self> {
        for _ in 0..MAX_INDEX_DEPTH {
            match parse_document(&document)? {
                Document::Manifest(manifest) => return Ok(manifest),
                Document::Index(index) => {
                    let digest = &index.choose()?.digest;
                    document = read_document(source.open_manifest(digest)?, Some(digest))?;
                }
            }
        }
        bail!("its indexes are nested more than {MAX_INDEX_DEPTH} deep")
    }

    /// Applies all the image's layers.
    pub(super) fn apply(&self, source: &mut dyn BlobSource, root: &mut Root) -> Result<ImageSettings> {
        let digest = &self.config.digest;
        let configuration: Configuration =
            parse_document(&read_document(source.open_blob(digest)?, Some(digest))?)?;
        for (layer, digest) in self.layers.iter().zip(configuration.layer_digests(self.layers.len())?) {
            let applied =
                source.open_blob(&layer.digest).and_then(|bytes| layers::apply(bytes, digest, root));
            applied.with_context(|| format!("layer {:.19}", layer.digest))?;
        }
        Ok(configuration.into_settings())
    }
}

impl Configuration {
    /// The digests of the uncompressed layers, of which there must be `count`.
    pub(super) fn layer_digests(&self, count: usize) -> Result<Vec<Digest>> {
        let os = &self.platform.os;
        ensure!(os.is_empty() || os == "linux", "it is an image for {os:.20}, and not for Linux");
        let listed = self.rootfs.diff_ids.as_deref().unwrap_or_default();
        ensure!(count <= MAX_LAYERS, "it has more than {MAX_LAYERS} layers");
        ensure!(listed.len() == count, "it has {count} layers, but its configuration lists {}", listed.len());
        listed.iter().map(|digest| parse_digest(digest)).collect()
    }

    pub(super) fn into_settings(self) -> ImageSettings {
        let listed = self.config.and_then(|config| config.env).unwrap_or_default();
        let variables = listed.iter().filter_map(|entry| entry.split_once('='));
        let variables = variables.filter(|(name, _)| !name.is_empty() && !OWN_VARIABLES.contains(name));
        let arch = Some(&*self.platform.architecture).filter(|name| !name.is_empty());
        ImageSettings {
            arch: arch.map(|name| arch_named(name).into()),
            variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
            ..ImageSettings::default()
        }
    }
}
