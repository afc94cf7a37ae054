//! The checks of the home folder: where it is, and whether another node uses it or a copy of it.

use rustix::fs::Access;
use troc_client::internal::api::NodeStatus;

use super::Finding;
use crate::cli::node_status::{TWIN_REMEDY, describe_twin};
use crate::home::Home;

const CHECK: &str = "home";

pub(super) fn check_folder(home: &Home) -> Finding {
    let path = home.root().display();
    let file_system = home.file_system();
    if let Some(machine) = home.other_machine_in_use() {
        let remedy = "give each machine a home of its own, as troc does without --home and TROC_HOME";
        return Finding::problem(CHECK, format!("a node on {machine} is running on {path}"), remedy);
    }
    let nearest_existing = home.root().ancestors().find(|folder| folder.exists()).unwrap_or(home.root());
    if let Err(error) = rustix::fs::access(nearest_existing, Access::WRITE_OK) {
        let detail = format!("{path} cannot be written: {error}");
        return Finding::problem(CHECK, detail, "make it writable, or choose another --home");
    }
    if file_system.is_networked() {
        let detail = format!(
            "{path} is on a network file system ({}), where locks and sockets may fail and the journal may \
             be damaged",
            file_system.kind
        );
        let remedy = "stop the node, move the folder to a local disk, and name it with --home or TROC_HOME";
        return Finding::warning(CHECK, detail, remedy);
    }
    if home.is_in_temporary_folder() {
        let detail = format!("{path}, which the system may clean while no node runs there");
        return Finding::ok(CHECK, detail);
    }
    Finding::ok(CHECK, path.to_string())
}

pub(super) fn check_twins(status: &NodeStatus) -> impl Iterator<Item = Finding> {
    status.twins.iter().map(|twin| Finding::problem("identity", describe_twin(twin), TWIN_REMEDY))
}
