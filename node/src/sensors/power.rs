//! The machine's batteries and mains supply, from the kernel's `power_supply` class.

use std::fs;
use std::path::{Path, PathBuf};

struct Supply(PathBuf);

impl Supply {
    fn has(&self, file: &str, value: &str) -> bool {
        fs::read_to_string(self.0.join(file)).is_ok_and(|text| text.trim() == value)
    }

    fn number(&self, file: &str) -> Option<f64> {
        fs::read_to_string(self.0.join(file)).ok()?.trim().parse().ok()
    }
}

/// The batteries and the other supplies, without those of mice and the like.
fn supplies(root: &Path) -> (Vec<Supply>, Vec<Supply>) {
    let all = fs::read_dir(root.join("sys/class/power_supply")).into_iter().flatten().flatten();
    let own = all.map(|entry| Supply(entry.path())).filter(|supply| !supply.has("scope", "Device"));
    own.filter(|supply| !supply.has("present", "0")).partition(|supply| supply.has("type", "Battery"))
}

/// In percent. Of several batteries, the larger counts for more.
pub(super) fn battery(root: &Path) -> Option<f64> {
    let charge = |battery: &Supply| {
        let size = battery.number("energy_full").or_else(|| battery.number("charge_full"));
        Some((battery.number("capacity")?, size.filter(|size| *size > 0.0).unwrap_or(1.0)))
    };
    let charges: Vec<(f64, f64)> = supplies(root).0.iter().filter_map(charge).collect();
    let size: f64 = charges.iter().map(|(_, size)| size).sum();
    (size > 0.0).then(|| charges.iter().map(|(percent, size)| percent * size).sum::<f64>() / size)
}

/// A machine with no battery is.
pub(super) fn is_on_mains(root: &Path) -> bool {
    let (batteries, others) = supplies(root);
    let plugs: Vec<f64> = others.iter().filter_map(|supply| supply.number("online")).collect();
    match plugs.is_empty() || batteries.is_empty() {
        true => !batteries.iter().any(|battery| battery.has("status", "Discharging")),
        false => plugs.iter().any(|&online| online > 0.0),
    }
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
            (battery(root.path()), is_on_mains(root.path()))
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
