//! Short-lived FTP logins, each good for the blobs that its user was granted.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use troc_cache::BlobReader;
use troc_model::{BlobRef, Digest};

use crate::torrent::random_hex;

const MAX_GRANTS_EACH: usize = 256;

struct Grant {
    blob: BlobRef,
    reader: BlobReader,
    expires: Instant,
}

/// Who a login is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Client {
    /// Another node, which always uses TLS, and fetches each blob once.
    Node,
    /// Whoever has the URL of an export, which names this server by `server_ip`.
    Outsider { server_ip: IpAddr },
}

struct Account {
    password: String,
    client: Client,
    grants: HashMap<Digest, Grant>,
}

#[derive(Default)]
pub(crate) struct Logins(Mutex<HashMap<String, Account>>);

impl Logins {
    /// Lets a user fetch a blob for a time, and gives the user's password.
    pub(super) fn grant(
        &self,
        user: &str,
        client: Client,
        blob: BlobRef,
        reader: BlobReader,
        time: Duration,
    ) -> io::Result<String> {
        let mut accounts = self.0.lock();
        let account = accounts.entry(user.into()).or_insert_with(|| Account {
            password: random_hex(),
            client,
            grants: HashMap::new(),
        });
        if account.grants.len() >= MAX_GRANTS_EACH {
            return Err(io::Error::other("too many blobs were asked for and not fetched"));
        }
        account.grants.insert(blob.digest, Grant { blob, reader, expires: Instant::now() + time });
        Ok(account.password.clone())
    }

    /// Gives who the user is, if the login is good.
    pub(super) fn log_in(&self, user: &str, password: &str, is_encrypted: bool) -> Option<Client> {
        let accounts = self.0.lock();
        let account = accounts.get(user)?;
        // Comparing digests tells an observer of the timing nothing about the password.
        let matches = Digest::of(account.password.as_bytes()) == Digest::of(password.as_bytes());
        (matches && (is_encrypted || account.client != Client::Node)).then_some(account.client)
    }

    /// A blob that a user was granted. With `fetches`, a node's grant is used up.
    pub(super) fn find(&self, user: &str, digest: Digest, fetches: bool) -> Option<(BlobRef, BlobReader)> {
        let mut accounts = self.0.lock();
        let account = accounts.get_mut(user)?;
        let grant = account.grants.get(&digest).filter(|grant| Instant::now() < grant.expires)?;
        let found = (grant.blob, grant.reader.clone());
        if fetches && account.client == Client::Node {
            account.grants.remove(&digest);
        }
        Some(found)
    }

    /// Drops what has expired, and the grants of a blob that has left the cache.
    pub(crate) fn prune(&self, gone: Option<BlobRef>) {
        let now = Instant::now();
        self.0.lock().retain(|_, account| {
            account.grants.retain(|_, grant| now < grant.expires && Some(grant.blob) != gone);
            !account.grants.is_empty()
        });
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}
