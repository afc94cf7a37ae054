//! What `--dry-run` shows of a job's software and image.

use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use troc_cache::internal::ItemKind;
use troc_client::internal::{FoundSoftware, printable};
use troc_model::Text;
use troc_model::internal::Platform;
use troc_model::units::Size;
use troc_software::internal::Part;

use super::print::count;

/// The keys that a job's software adds to the JSON of a dry run.
#[derive(Serialize)]
pub(super) struct SoftwareListing {
    #[serde(skip_serializing_if = "Option::is_none")]
    image: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    software: Vec<ListedPart>,
    /// What the `--software` needs of a node. An image is not read, so its needs are not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    needs: Option<Platform>,
}

#[derive(Serialize)]
struct ListedPart {
    name: String,
    paths: Vec<ListedPath>,
}

/// A file, a link, or a folder with all that travels of it.
#[derive(Serialize)]
struct ListedPath {
    path: Text,
    files: u64,
    size: u64,
}

impl SoftwareListing {
    pub(super) fn of(found: &FoundSoftware) -> Self {
        let selection = &found.selection;
        let needs_node = found.image.is_none() && !selection.parts.is_empty();
        Self {
            image: found.image.as_ref().map(|image| image.name.clone()),
            software: selection.parts.iter().map(list_part).collect(),
            needs: needs_node.then(|| selection.software.platform.clone()),
        }
    }

    /// Prints the listing as comments of a script.
    pub(super) fn print(&self, out: &mut impl Write) -> io::Result<()> {
        if let Some(image) = &self.image {
            writeln!(out, "# --image {}", printable(image))?;
        }
        for ListedPart { name, paths } in &self.software {
            let files = count(paths.iter().map(|listed| listed.files).sum(), "file");
            writeln!(
                out,
                "# {}: {files}, {}",
                printable(name),
                Size(paths.iter().map(|listed| listed.size).sum())
            )?;
            for ListedPath { path, files, size } in paths {
                let amount =
                    if *files > 1 { format!(": {files} files, {}", Size(*size)) } else { String::new() };
                writeln!(out, "#   {}{amount}", printable(path))?;
            }
        }
        self.needs.iter().try_for_each(|platform| writeln!(out, "# the software needs {platform}"))
    }
}

fn list_part(part: &Part) -> ListedPart {
    let mut paths = Vec::new();
    for mount in &part.mounts {
        let files = part.items_under(mount).filter(|(_, item)| !matches!(item.kind, ItemKind::Folder));
        let listed = files.map(|(path, item)| ListedPath {
            path: Path::new("/").join(path).as_path().into(),
            files: 1,
            size: item.size(),
        });
        if part.is_picked_by_file {
            paths.extend(listed);
        } else {
            let (files, size) = listed.fold((0, 0), |(files, size), file| (files + 1, size + file.size));
            paths.push(ListedPath { path: mount.as_path().into(), files, size });
        }
    }
    ListedPart { name: part.name.clone(), paths }
}
