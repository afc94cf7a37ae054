//! Things that a node counts and gives to one task at a time: GPUs, and whatever its administrator lists.

use std::collections::BTreeMap;

use crate::rules::check_name;

/// The name under which GPUs are counted.
pub const GPUS: &str = "gpus";
/// The most kinds of resource that a task may need, or that a node's administrator may list.
pub const MAX_RESOURCE_KINDS: usize = 32;
/// The most units of one kind that a task may need, or a node may have.
pub const MAX_RESOURCE_UNITS: u32 = 4096;

/// A number of units for each kind of resource.
pub type Resources = BTreeMap<String, u32>;

/// What a node has of one kind of resource. The units are numbered from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stock {
    /// How many units there are.
    pub total: u32,
    /// Guests may use the units whose number is below this.
    pub for_guests: u32,
}

/// Checks the name of a resource that an administrator counts.
pub fn check_resource_name(name: &str) -> Result<(), String> {
    match name {
        "gpu" | GPUS => Err("a node finds its GPUs itself, and a job asks for them with --gpus".into()),
        _ if name.contains('.') => Err("a resource's name has no dot".into()),
        _ => check_name(name),
    }
}

/// Checks what a task is said to need.
pub fn check_needed_resources(needed: &Resources) -> Result<(), String> {
    if needed.len() > MAX_RESOURCE_KINDS {
        return Err(format!("a job may need at most {MAX_RESOURCE_KINDS} kinds of resource"));
    }
    for (name, units) in needed {
        let option = if name == GPUS {
            "--gpus".into()
        } else {
            format!("--resource {:.64}", name.escape_debug().to_string())
        };
        if name != GPUS {
            check_resource_name(name).map_err(|problem| format!("{option}: {problem}"))?;
        }
        if !(1..=MAX_RESOURCE_UNITS).contains(units) {
            return Err(format!("{option} must be from 1 to {MAX_RESOURCE_UNITS}"));
        }
    }
    Ok(())
}
