//! Saving a running node's credentials and contacts.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::{Mutex, MutexGuard};
use troc_discovery::Contact;

use crate::blocking::blocking;
use crate::home::{Home, Lock};
use crate::membership::Membership;

/// Whoever changes the membership keeps this locked until the change is saved. The files and the swarm
/// therefore see changes in the same order.
#[derive(Clone)]
pub(crate) struct MembershipFile(Arc<Mutex<Writer>>);

#[derive(Clone)]
pub(super) struct Writer {
    home: Home,
    home_lock: Arc<Lock>,
}

impl MembershipFile {
    pub(crate) fn new(home: Home, home_lock: Arc<Lock>) -> Self {
        Self(Arc::new(Mutex::new(Writer { home, home_lock })))
    }

    pub(super) async fn lock(&self) -> MutexGuard<'_, Writer> {
        self.0.lock().await
    }
}

impl Writer {
    pub(super) async fn save(&self, membership: Membership) -> Result<()> {
        let Self { home, home_lock } = self.clone();
        blocking(move || membership.save(&home, &home_lock)).await
    }

    pub(super) async fn save_contacts(&self, contacts: Vec<Contact>) -> Result<()> {
        let Self { home, home_lock } = self.clone();
        blocking(move || home.save_contacts(&home_lock, &contacts)).await
    }
}
