//! The software and the GPUs that a task is given, as a sandbox needs to know them.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use troc_model::Text;

use crate::layout::SOFTWARE_MOUNT;

/// Where a task finds the libraries and programs of the GPUs' driver, under [`SOFTWARE_MOUNT`].
const DRIVER_FOLDER: &str = "driver";

/// A task's software, unpacked on this node. The trees must not change while the task runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SoftwareTrees {
    /// The folder that takes the place of the host's system.
    pub image: Option<Text>,
    /// Folders that each hold some files at their absolute paths, and the list of those paths.
    pub bundles: Vec<Text>,
}

/// What a task needs in order to use its GPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuAccess {
    /// The device files of the task's cards, and those of the driver.
    pub devices: Vec<Text>,
    /// The driver's libraries and programs, each with the name by which it is looked for.
    pub driver_files: Vec<(Text, Text)>,
}

/// The folder in which a task in the full sandbox finds the [driver's files](GpuAccess::driver_files).
pub(crate) fn driver_folder() -> PathBuf {
    Path::new("/").join(SOFTWARE_MOUNT).join(DRIVER_FOLDER)
}
