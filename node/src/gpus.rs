//! This machine's NVIDIA cards, and what a task needs in order to use some of them.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use troc_model::Text;
use troc_runner::internal::GpuAccess;
use troc_software::internal::{SystemLibraries, find_in_path};

use crate::config::{CardChoice, GpuSettings};

/// The devices that every user of a card needs, besides the card's own.
const DRIVER_DEVICES: [&str; 3] = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"];
/// What the names of the driver's libraries for computing and for video start with.
const DRIVER_LIBRARIES: [&str; 11] = [
    "libcuda.so",
    "libcudadebugger.so",
    "libnvcuvid.so",
    "libnvidia-allocator.so",
    "libnvidia-cfg.so",
    "libnvidia-encode.so",
    "libnvidia-gpucomp.so",
    "libnvidia-ml.so",
    "libnvidia-nvvm",
    "libnvidia-opencl.so",
    "libnvidia-ptxjitcompiler.so",
];
const DRIVER_PROGRAM: &str = "nvidia-smi";

pub(crate) struct Card {
    /// The card's number in NVML, as `nvidia-smi` shows it.
    pub(crate) index: u32,
    pub(crate) name: String,
    pub(crate) uuid: String,
    pub(crate) is_for_guests: bool,
    /// The number of the card's device file, which need not be its index.
    minor_number: u32,
}

/// The cards that tasks may use.
#[derive(Default)]
pub(crate) struct Gpus {
    /// The scheduler numbers them in this order, in which those for guests come first.
    pub(crate) cards: Vec<Card>,
    /// Why a card that the administrator may expect is not among them.
    pub(crate) problems: Vec<String>,
    driver_files: Vec<(Text, Text)>,
}

impl Gpus {
    /// Asks NVML. A machine without NVIDIA's driver has no cards, and no problems. This blocks.
    pub(crate) fn find(settings: &GpuSettings) -> Self {
        let mut gpus = Self::default();
        if settings.cards.is_empty() {
            return gpus;
        }
        match Nvml::init() {
            Ok(nvml) => gpus.add_cards(&nvml, settings),
            Err(NvmlError::LibloadingError(_)) => {}
            Err(error) => gpus.problems.push(format!("NVIDIA's driver does not answer: {error}")),
        }
        let chosen =
            settings.cards.iter().chain(&settings.for_guests).filter(|choice| **choice != CardChoice::All);
        for choice in
            chosen.filter(|choice| !gpus.cards.iter().any(|card| choice.names(card.index, &card.uuid)))
        {
            gpus.problems.push(format!(
                "[gpus] names the card {}, which this node lacks, or which gpus.cards or CUDA_VISIBLE_DEVICES leaves out",
                String::from(choice.clone())
            ));
        }
        if !gpus.cards.is_empty() {
            gpus.cards.sort_by_key(|card| (!card.is_for_guests, std::cmp::Reverse(card.index)));
            gpus.driver_files = driver_files();
            load_unified_memory();
        }
        gpus
    }

    fn add_cards(&mut self, nvml: &Nvml, settings: &GpuSettings) {
        // A batch system names the cards of its allocation in this variable.
        let allotted = std::env::var("CUDA_VISIBLE_DEVICES").ok();
        let allotted = allotted.map(|list| list.split(',').filter_map(CardChoice::parse).collect::<Vec<_>>());
        let count = nvml.device_count().unwrap_or_else(|error| {
            self.problems.push(format!("NVIDIA's driver does not list its cards: {error}"));
            0
        });
        for index in 0..count {
            match read_card(nvml, index) {
                Ok(card) => {
                    let is_among =
                        |choices: &[CardChoice]| choices.iter().any(|choice| choice.names(index, &card.uuid));
                    if is_among(&settings.cards) && allotted.as_deref().is_none_or(is_among) {
                        self.cards.push(Card { is_for_guests: is_among(&settings.for_guests), ..card });
                    }
                }
                Err(error) => self.problems.push(format!("card {index} is left out: {error:#}")),
            }
        }
    }

    /// The cards with the numbers that the scheduler has given a run, in the order of their indices.
    fn cards_numbered(&self, units: &[u32]) -> Vec<&Card> {
        let mut cards: Vec<&Card> = units.iter().filter_map(|&unit| self.cards.get(unit as usize)).collect();
        cards.sort_by_key(|card| card.index);
        cards
    }

    pub(crate) fn access_to(&self, units: &[u32]) -> GpuAccess {
        if units.is_empty() {
            return GpuAccess::default();
        }
        let own_devices =
            self.cards_numbered(units).into_iter().map(|card| device_of(card.minor_number).into());
        GpuAccess {
            devices: own_devices.chain(DRIVER_DEVICES.map(Text::from)).collect(),
            driver_files: self.driver_files.clone(),
        }
    }

    /// The value of `CUDA_VISIBLE_DEVICES`. It has UUIDs, because CUDA numbers only the cards that a task can
    /// open.
    pub(crate) fn visible_devices(&self, units: &[u32]) -> String {
        self.cards_numbered(units).iter().map(|card| &*card.uuid).collect::<Vec<_>>().join(",")
    }
}

fn device_of(minor_number: u32) -> String {
    format!("/dev/nvidia{minor_number}")
}

fn read_card(nvml: &Nvml, index: u32) -> Result<Card> {
    let device = nvml.device_by_index(index)?;
    let minor_number = device.minor_number().context("it has no device file")?;
    if !Path::new(&device_of(minor_number)).exists() {
        bail!("{} does not exist", device_of(minor_number));
    }
    Ok(Card { index, name: device.name()?, uuid: device.uuid()?, is_for_guests: false, minor_number })
}

fn driver_files() -> Vec<(Text, Text)> {
    let system = SystemLibraries::read();
    let is_of_driver = |name: &String| DRIVER_LIBRARIES.iter().any(|start| name.starts_with(start));
    let names: BTreeSet<String> = system.names().map(|name| name.to_string()).filter(is_of_driver).collect();
    let libraries = names.iter().filter_map(|name| Some((&**name, system.find(name)?)));
    let program = find_in_path(DRIVER_PROGRAM.as_ref()).map(|path| (DRIVER_PROGRAM, path));
    libraries
        .chain(program)
        .filter_map(|(name, path)| Some((name.into(), path.canonicalize().ok()?.as_path().into())))
        .collect()
}

/// CUDA has a privileged helper create `/dev/nvidia-uvm` at its first use, which it cannot do from a sandbox.
fn load_unified_memory() {
    if !Path::new(DRIVER_DEVICES[1]).exists() {
        _ = Command::new("nvidia-modprobe").args(["-u", "-c=0"]).stdin(Stdio::null()).output();
    }
}
