//! Telling apart the machines that share a folder.
//!
//! A machine has three *marks*: its name, its id and its network cards. None is enough alone, because a machine
//! may be renamed or reinstalled, and the machines of one disk image have one id. So it counts as the same
//! machine while at most one mark differs.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};
use troc_model::Digest;

/// What `addr_assign_type` holds for a network card's factory address.
const PERMANENT_ADDRESS: &str = "0";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Machine {
    pub(super) name: String,
    /// A digest of `/etc/machine-id`, which is itself confidential.
    id: Option<Digest>,
    /// The factory addresses of the network cards.
    cards: BTreeSet<String>,
    /// Tells one boot of the machine from the next, and a container from its host. It is not a mark.
    boot: String,
}

impl Machine {
    pub(super) fn this() -> Self {
        let id = read_line("/etc/machine-id");
        let interfaces = fs::read_dir("/sys/class/net").into_iter().flatten().flatten();
        Self {
            name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            id: id.map(|id| Digest::of(format!("troc machine {id}").as_bytes())),
            cards: interfaces.filter_map(|interface| factory_address(&interface.path())).collect(),
            boot: describe_boot(),
        }
    }

    /// How many of the three marks differ. A card that was added or removed is no difference.
    pub(super) fn differences(&self, other: &Self) -> usize {
        let both_have_cards = !self.cards.is_empty() && !other.cards.is_empty();
        let cards_differ = both_have_cards && self.cards.is_disjoint(&other.cards);
        usize::from(self.name != other.name) + usize::from(self.id != other.id) + usize::from(cards_differ)
    }

    pub(super) fn may_be(&self, other: &Self) -> bool {
        self.differences(other) <= 1
    }

    /// Whether two machines that both run at this moment are different ones.
    pub(super) fn runs_apart_from(&self, other: &Self) -> bool {
        !self.may_be(other) || (self.name != other.name && self.boot != other.boot)
    }

    /// A file name that is this machine's alone: its name, and a digest of its marks.
    pub(super) fn file_name(&self) -> String {
        let name: String = self.name.chars().filter(|&c| c.is_ascii_alphanumeric() || c == '-').collect();
        let marks = troc_model::codec::encode(&(&self.name, &self.id, &self.cards));
        format!("{name}-{:.8}", Digest::of(&marks))
    }
}

/// The kernel's id for this boot, and the namespaces of processes and of the network.
fn describe_boot() -> String {
    let boot_id = read_line("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = |kind| fs::read_link(format!("/proc/self/ns/{kind}")).unwrap_or_default();
    format!("{boot_id} {} {}", namespace("pid").display(), namespace("net").display())
}

/// Gives nothing for an interface that is made in software, such as a bridge.
fn factory_address(interface: &Path) -> Option<String> {
    let is_card = interface.join("device").exists();
    if !is_card || read_line(interface.join("addr_assign_type"))? != PERMANENT_ADDRESS {
        return None;
    }
    read_line(interface.join("address"))
}

fn read_line(path: impl AsRef<Path>) -> Option<String> {
    let line = fs::read_to_string(path).ok()?.trim().to_string();
    (!line.is_empty()).then_some(line)
}
