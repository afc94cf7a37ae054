//! The running node's place in its grids: entering and leaving them, inviting others, and saving what
//! the swarm learns.

mod administration;
mod bans;
mod file;
mod seen_peers;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Notify;
use troc_client::internal::api::{GridChange, Invitation, Invite};
use troc_discovery::internal::{Discovery, TokenTerms, invitation_to_revoke, own_exclusion, records_of};
use troc_discovery::{Address, Role};
use troc_scheduler::internal::Event;
use troc_transfer::DataManager;

pub(crate) use self::administration::{Administration, check_may_act_on_site};
pub(crate) use self::bans::Bans;
pub(crate) use self::file::MembershipFile;
use self::file::Writer;
pub(crate) use self::seen_peers::SeenPeers;
use super::ledger::Ledger;
use super::rules::Rules;
use super::scheduler_handle::SchedulerHandle;
use super::settings::Settings;
use super::shutdown::Shutdown;
use super::swarm::Swarm;
use super::watchdog::Watchdog;
use crate::blocking::blocking;
use crate::config::DEFAULT_PORT;
use crate::failure::{refuse, refused};
use crate::membership::Membership;

const PLACING_TIMEOUT: Duration = Duration::from_secs(2);
const PLACING_POLL_INTERVAL: Duration = Duration::from_millis(2);
/// How long a stopping node waits to save its membership. A join may hold the file while its inviter is silent.
const LAST_SAVE_TIMEOUT: Duration = Duration::from_secs(2);
/// In a large grid, each join changes the records and the contacts of dozens of nodes, and both files grow with the
/// grid. So a node pauses between saves. A command that is run on this node saves its own change without waiting.
const SAVE_PAUSE_IN_LARGE_GRID: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Grids {
    pub(crate) swarm: Swarm,
    pub(crate) file: MembershipFile,
    /// Notified when the site's records may have changed.
    pub(crate) records_changed: Arc<Notify>,
    pub(crate) transfers: DataManager,
    pub(crate) ledger: Ledger,
    pub(crate) rules: Rules,
    pub(crate) settings: Settings,
    pub(crate) scheduler: SchedulerHandle,
    pub(crate) shutdown: Shutdown,
    pub(crate) watchdog: Watchdog,
}

impl Grids {
    /// Saves the membership whenever it changes, until the current instance of discovery stops.
    pub(crate) fn start_saving_changes(&self) {
        self.watchdog.spawn("saving the membership", self.clone().save_changes(self.swarm.discovery()));
    }

    async fn save_changes(self, discovery: Discovery) {
        let needs_saving = Notify::new();
        tokio::select! {
            () = self.follow_changes(&discovery, &needs_saving) => {}
            () = self.keep_saving(&discovery, &needs_saving) => {}
        }
    }

    /// Tells the other services of each change at once, until discovery stops.
    async fn follow_changes(&self, discovery: &Discovery, needs_saving: &Notify) {
        let mut checksum = None;
        let mut exclusion = None;
        self.records_changed.notify_one();
        while discovery.changed().await {
            needs_saving.notify_one();
            for node in discovery.take_expelled() {
                self.scheduler.tell(Event::MemberExpelled(node)).await;
            }
            let own = discovery.credentials();
            let earlier_checksum = checksum.replace(records_of(&own).checksum());
            if earlier_checksum != checksum {
                self.records_changed.notify_one();
            }
            let earlier_exclusion = std::mem::replace(&mut exclusion, own_exclusion(&own));
            if let Some(reason) = exclusion.filter(|_| earlier_exclusion.is_none()) {
                tracing::warn!("this node is no longer a member: {reason}");
            }
        }
    }

    async fn keep_saving(&self, discovery: &Discovery, needs_saving: &Notify) {
        let mut saved_grids_and_bans = None;
        let mut saved_checksum = None;
        loop {
            needs_saving.notified().await;
            let file = self.file.lock().await;
            let membership = self.swarm.membership();
            let grids_and_bans = Some((membership.credentials.grid_ids(), membership.credentials.bans()));
            let checksum = Some(records_of(&membership.credentials).checksum());
            let saved = if grids_and_bans != saved_grids_and_bans {
                self.save_and_announce_data(&file, membership).await
            } else if checksum != saved_checksum {
                file.save(membership).await
            } else {
                file.save_contacts(membership.contacts).await
            };
            drop(file);
            match saved {
                Ok(()) => (saved_grids_and_bans, saved_checksum) = (grids_and_bans, checksum),
                Err(error) => tracing::warn!("{error:#}"),
            }
            if discovery.is_grid_large() {
                tokio::time::sleep(SAVE_PAUSE_IN_LARGE_GRID).await;
            }
        }
    }

    async fn save_and_announce_data(&self, file: &Writer, membership: Membership) -> Result<()> {
        file.save(membership).await?;
        let transfers = self.transfers.clone();
        blocking(move || {
            transfers.announce_all();
            Ok(())
        })
        .await
    }

    /// Saves the membership and closes every connection, as the node stops.
    pub(crate) async fn disconnect(&self) {
        if let Ok(file) = tokio::time::timeout(LAST_SAVE_TIMEOUT, self.file.lock()).await
            && let Err(error) = file.save(self.swarm.membership()).await
        {
            tracing::debug!("{error:#}");
        }
        self.swarm.discovery().stop().await;
    }

    pub(crate) async fn invite(&self, invite: Invite) -> Result<Invitation> {
        let role = if invite.new_site { Role::Site { may_invite: invite.may_invite } } else { Role::Machine };
        let grid_addresses =
            invite.addresses.iter().map(|text| parse_with_default_port(text).map_err(refused));
        let terms = TokenTerms {
            valid_for: invite.expires.0,
            uses: invite.uses.map(NonZeroU32::get),
            grid_addresses: grid_addresses.collect::<Result<_>>()?,
        };
        self.swarm.discovery().settled().await;
        let file = self.file.lock().await;
        let discovery = self.swarm.discovery();
        let token = discovery.invite_with(role, invite.grid.as_deref(), terms).await.map_err(refused)?;
        file.save(self.swarm.membership()).await?;
        drop(file);
        let id = invitation_to_revoke(&token, &self.swarm.credentials()).ok().map(|(id, _)| id.0);
        Ok(Invitation { token: token.to_string(), id, warning: discovery.warning_about(&token).await })
    }

    /// Enters or leaves a grid. If the node cannot listen on its new ports, its membership stays as it was.
    pub(crate) async fn change(&self, change: GridChange) -> Result<()> {
        let file = self.file.lock().await;
        let old = self.swarm.membership();
        let Some(mut new) = old.after(&change, &self.settings.current().node).await? else { return Ok(()) };
        if new.credentials.rental().is_some() && old.credentials.rental().is_none() {
            refuse!("this token is for a rented node; start one with `troc node --join`");
        }
        let is_further_grid = old.credentials.is_in_a_grid() && !matches!(change, GridChange::Leave { .. });
        if is_further_grid {
            file.save(new.clone()).await?;
            self.swarm.discovery().keep_grid_addresses(&new.credentials);
            let new_contacts = new.contacts.split_off(old.contacts.len());
            return self
                .swarm
                .discovery()
                .enter(new.credentials.grids(), new_contacts)
                .await
                .map_err(refused);
        }
        let mut changed = self.reconnect(new.clone()).await;
        if changed.is_ok() {
            changed = file.save(new).await;
        }
        if changed.is_err()
            && let Err(error) = self.reconnect(old).await
        {
            tracing::error!("cannot listen again: {error:#}");
            self.shutdown.request();
        }
        changed
    }

    /// Drops every connection, and listens again with another membership.
    async fn reconnect(&self, membership: Membership) -> Result<()> {
        let old = self.swarm.credentials();
        let site = membership.credentials.site();
        let leaves_site_or_grid =
            old.site() != site || old.grids().len() > membership.credentials.grids().len();
        self.transfers.stop_listening().await;
        let ports = self.swarm.restart(membership, &self.settings.current()).await?;
        if leaves_site_or_grid {
            self.scheduler.tell(Event::MembershipChanged(site)).await;
            self.ledger.load().await?;
        }
        self.rules.apply().await?;
        self.start_saving_changes();
        self.swarm.start_transfers(&self.transfers, ports).await?;
        self.until_placed_in_tree().await;
        Ok(())
    }

    /// Waits a moment for the node to find its site's tree, so that a job that is submitted next finds
    /// this node.
    pub(crate) async fn until_placed_in_tree(&self) {
        let placed = async {
            while !self.scheduler.ask(|scheduler| scheduler.is_placed()).await {
                tokio::time::sleep(PLACING_POLL_INTERVAL).await;
            }
        };
        _ = tokio::time::timeout(PLACING_TIMEOUT, placed).await;
    }
}

fn parse_with_default_port(text: &str) -> Result<Address, String> {
    format!("{text}:{DEFAULT_PORT}").parse().or_else(|_| text.parse())
}
