//! The routes for the node, its grids and its settings.

use std::io::Write;

use serde::de::DeserializeOwned;
use troc_model::GridId;

use crate::internal::api::{
    Access, Ban, BanRequest, Drained, GridChange, GridInfo, Guest, Invitation, Invite, LedgerLine,
    NodeStatus, Override, PeerInfo, PoolStatus, SettingChanged, Stop, TreeRow,
};
use crate::internal::client::url_encode;
use crate::internal::{Client, Error, Result};

fn node_path(node: Option<&str>) -> String {
    node.map_or("/v1/node".into(), |name| format!("/v1/nodes/{}", url_encode(name)))
}

impl Client {
    /// Gets the node's status.
    pub fn node_status(&self) -> Result<NodeStatus> {
        self.get("/v1/node")
    }

    /// Asks the node to stop, and gives whether it is stopping.
    pub fn stop_node(&self, request: Stop) -> Result<bool> {
        self.post("/v1/node/stop", &request)
    }

    /// Lists the tasks that other sites run on the node, and then those that have ended lately.
    pub fn guests(&self) -> Result<Vec<Guest>> {
        self.get("/v1/guests").map_err(|error| match error {
            Error::NotFound(_) => Error::NotFound(
                "the running node is too old to list its guests; restart it with this troc".into(),
            ),
            other => other,
        })
    }

    /// Has the node hand a guest back to its owner.
    pub fn stop_guest(&self, id: u64) -> Result<Guest> {
        self.post(&format!("/v1/guests/{id}/stop"), &())
    }

    /// Gets the status of another node of the site.
    pub fn status_of_node(&self, node: &str) -> Result<NodeStatus> {
        self.get(&node_path(Some(node)))
    }

    /// Makes a node hand its tasks back and take no more. `None` means the client's own node.
    pub fn drain_node(&self, node: Option<&str>) -> Result<Drained> {
        self.post(&format!("{}/drain", node_path(node)), &())
    }

    /// Makes a node take no more tasks, and let those that run end. `None` means the client's own node.
    pub fn finish_node(&self, node: Option<&str>) -> Result<Drained> {
        self.post(&format!("{}/finish", node_path(node)), &())
    }

    /// Gets the progress of a node's drain. `None` means the client's own node.
    pub fn drain_state(&self, node: Option<&str>) -> Result<Drained> {
        self.get(&format!("{}/drain", node_path(node)))
    }

    /// Makes a drained node take tasks again. `None` means the client's own node.
    pub fn resume_node(&self, node: Option<&str>) -> Result<Drained> {
        self.post(&format!("{}/resume", node_path(node)), &())
    }

    /// Lists the other members of the node's grids, with those that have gone.
    pub fn all_peers(&self) -> Result<Vec<PeerInfo>> {
        self.get("/v1/peers?all=true")
    }

    /// Lists the other live members of the node's grids.
    pub fn peers(&self) -> Result<Vec<PeerInfo>> {
        self.get("/v1/peers")
    }

    /// Lists the roles in the site's tree.
    pub fn tree(&self) -> Result<Vec<TreeRow>> {
        self.get("/v1/tree")
    }

    /// Lists this site's account with each other site.
    pub fn ledger(&self) -> Result<Vec<LedgerLine>> {
        self.get("/v1/ledger")
    }

    /// Lists the node's pools.
    pub fn pools(&self) -> Result<Vec<PoolStatus>> {
        self.get("/v1/pools")
    }

    /// Lists the grids that the node is in.
    pub fn grids(&self) -> Result<Vec<GridInfo>> {
        self.get("/v1/grids")
    }

    /// Creates, joins or leaves a grid, and lists the grids that the node is then in.
    pub fn change_grid(&self, change: &GridChange) -> Result<Vec<GridInfo>> {
        self.post("/v1/grids", change)
    }

    /// Gets the id of one of the node's grids.
    pub fn grid_id(&self, name: &str) -> Result<GridId> {
        self.get(&format!("/v1/grids/{}/id", url_encode(name)))
    }

    /// Makes a token with which others can join.
    pub fn invite(&self, request: &Invite) -> Result<Invitation> {
        self.post("/v1/invitations", request)
    }

    /// Lists the site's bans.
    pub fn bans(&self) -> Result<Vec<Ban>> {
        self.get("/v1/bans")
    }

    /// Bans a node or a site, and lists the bans that are then in force.
    pub fn ban(&self, request: &BanRequest) -> Result<Vec<Ban>> {
        self.post("/v1/bans", request)
    }

    /// Lifts the ban of a node or a site, given by its name or id, and lists the bans that remain.
    pub fn unban(&self, subject: &str) -> Result<Vec<Ban>> {
        self.delete(&format!("/v1/bans/{}", url_encode(subject)))
    }

    /// Gets the node's settings by section. The API does not fix their form, so the caller chooses the type.
    pub fn settings<T: DeserializeOwned>(&self) -> Result<T> {
        self.get("/v1/config")
    }

    /// Saves one setting, and applies it if the node can do that while it runs.
    pub fn change_setting(&self, change: &Override) -> Result<SettingChanged> {
        self.post("/v1/config", change)
    }

    /// Makes the node serve its dashboard, and gets the caller's address and token for it.
    pub fn open_dashboard(&self) -> Result<Access> {
        self.post("/v1/dashboard", &())
    }

    /// Like [`open_dashboard`](Self::open_dashboard), but the address also starts an admin session.
    pub fn open_dashboard_as_admin(&self) -> Result<Access> {
        self.post("/v1/dashboard/admin", &())
    }

    /// Gets the OpenAPI description of the API.
    pub fn openapi(&self) -> Result<serde_json::Value> {
        self.get("/v1/openapi.json")
    }

    /// Writes the node's metrics, in the text format that Prometheus reads.
    pub fn download_metrics(&self, out: &mut dyn Write) -> Result<()> {
        self.get_into("/metrics", out)
    }
}
