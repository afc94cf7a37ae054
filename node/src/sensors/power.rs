//! Reads the machine's batteries and mains supply from the kernel's `power_supply` class.

use std::fs;
use std::path::{Path, PathBuf};

/// The folder in `/sys` of one battery or power adapter.
struct Supply(PathBuf);

impl Supply {
    fn has_value(&self, attribute: &str, value: &str) -> bool {
        fs::read_to_string(self.0.join(attribute)).is_ok_and(|text| text.trim() == value)
    }

    fn read_number(&self, attribute: &str) -> Option<f64> {
        fs::read_to_string(self.0.join(attribute)).ok()?.trim().parse().ok()
    }
}

/// The supplies that power the machine itself.
#[derive(Default)]
struct Supplies {
    batteries: Vec<Supply>,
    adapters: Vec<Supply>,
}

impl Supplies {
    fn find(root: &Path) -> Self {
        let mut supplies = Self::default();
        for entry in fs::read_dir(root.join("sys/class/power_supply")).into_iter().flatten().flatten() {
            let supply = Supply(entry.path());
            // The battery of a wireless mouse, for example, has the scope `Device`.
            if supply.has_value("scope", "Device") || supply.has_value("present", "0") {
                continue;
            }
            if supply.has_value("type", "Battery") {
                supplies.batteries.push(supply);
            } else {
                supplies.adapters.push(supply);
            }
        }
        supplies
    }
}

/// Returns how full the batteries are. If there are several, each is weighted by its size.
pub(super) fn battery_percent(root: &Path) -> Option<f64> {
    let mut weighted_percent = 0.0;
    let mut total_size = 0.0;
    for battery in Supplies::find(root).batteries {
        let Some(percent) = battery.read_number("capacity") else { continue };
        let size = battery.read_number("energy_full").or_else(|| battery.read_number("charge_full"));
        let size = size.filter(|size| *size > 0.0).unwrap_or(1.0);
        weighted_percent += percent * size;
        total_size += size;
    }
    (total_size > 0.0).then(|| weighted_percent / total_size)
}

/// True if the machine runs on mains power. A machine with no battery always does.
pub(super) fn is_on_mains(root: &Path) -> bool {
    let Supplies { batteries, adapters } = Supplies::find(root);
    if batteries.is_empty() {
        return true;
    }
    let online_states: Vec<f64> =
        adapters.iter().filter_map(|adapter| adapter.read_number("online")).collect();
    if online_states.is_empty() {
        return !batteries.iter().any(|battery| battery.has_value("status", "Discharging"));
    }
    online_states.iter().any(|&online| online > 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_laptop_is_told_from_a_desktop_with_a_wireless_mouse() {
        let root = tempfile::tempdir().unwrap();
        let write = |supply: &str, files: &str| {
            let folder = root.path().join("sys/class/power_supply").join(supply);
            fs::create_dir_all(&folder).unwrap();
            for (file, value) in files.split(' ').filter_map(|pair| pair.split_once('=')) {
                fs::write(folder.join(file), format!("{value}\n")).unwrap();
            }
            (battery_percent(root.path()), is_on_mains(root.path()))
        };
        assert_eq!(write("mouse", "type=Battery scope=Device capacity=5 status=Discharging"), (None, true));
        assert_eq!(
            write("BAT0", "type=Battery capacity=80 energy_full=30 status=Discharging"),
            (Some(80.0), false)
        );
        assert_eq!(
            write("BAT1", "type=Battery capacity=40 energy_full=10 status=Unknown"),
            (Some(70.0), false)
        );
        assert!(write("AC", "type=Mains online=1").1 && !write("AC", "online=0").1);
    }
}
