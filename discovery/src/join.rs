//! Exchanging an invitation for a certificate.

#[cfg(test)]
mod hostile;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use troc_model::{Digest, NodeId, SiteId};

use crate::book::{Book, Contact};
use crate::chain::{Descent, Lineage, Pass, Site};
use crate::credentials::check_name;
use crate::handle::Shared;
use crate::nat::{self, Dialer};
use crate::streams::{self, Stream};
use crate::swarm::{self, Driver};
use crate::token::Invitation;
use crate::{Address, Credentials, Role, Token};

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) invitation: Invitation,
    /// The newcomer's own site, in case it is invited as one.
    pub(crate) site: SiteId,
    pub(crate) site_name: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Admission {
    /// For a machine of the inviter's site, its lineage and the site's secret.
    pub(crate) site: Option<(Lineage, Digest)>,
    pub(crate) passes: Vec<Pass>,
    pub(crate) contacts: Vec<Contact>,
}

/// Why a node did not get into a grid. Nothing has changed for it.
#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    /// The request makes no sense, or the inviter refused it.
    #[error("cannot join: {0}")]
    Refused(String),
    /// The inviter is not there.
    #[error("cannot join: cannot reach the inviting node at {addresses}: {cause}")]
    Unreachable {
        /// Where the token says it is.
        addresses: String,
        /// What happened.
        cause: io::Error,
    },
}

/// Presents a token to the node that issued it, and gives the new credentials and some members, the
/// inviter last.
///
/// `listen` is where this node will listen. `site_name` names a new site, and otherwise `node_name` does.
pub async fn join(
    own: &Credentials,
    token: &Token,
    listen: IpAddr,
    site_name: Option<&str>,
    node_name: &str,
) -> Result<(Credentials, Vec<Contact>), JoinError> {
    own.check_may_choose_grids().map_err(JoinError::Refused)?;
    let is_machine = token.invitation.role.is_machine();
    let changes_site = is_machine && !token.invitation.is_to_site_of(own);
    if changes_site && own.is_in_a_grid() {
        return Err(JoinError::Refused(format!(
            "this token adds a machine to another site, and this node is already in the site `{}`; \
             get a token with `--new-site`, or first leave every grid with `troc grid leave`",
            own.site_name()
        )));
    }
    if site_name.is_some() && is_machine {
        let hint = "this token adds a machine to the inviter's site; for `--site`, get one with `--new-site`";
        return Err(JoinError::Refused(hint.into()));
    }
    let site_name = own.name_in_new_grid(site_name, node_name).map_err(JoinError::Refused)?;
    let request =
        Request { invitation: token.invitation.clone(), site: own.site(), site_name: site_name.into() };
    let answer = present(own, token, listen, &request).await.map_err(|cause| {
        let addresses: Vec<String> = token.addresses.iter().map(ToString::to_string).collect();
        JoinError::Unreachable { addresses: addresses.join(", "), cause }
    })?;
    let Admission { site, passes, mut contacts } = answer.map_err(|reason| {
        JoinError::Refused(format!("the inviting node says that {}", reason.escape_debug()))
    })?;
    let node = own.node_key.node_id();
    let mut joined = match site.filter(|_| changes_site) {
        Some((lineage, site_secret)) => {
            Credentials { site_secret, lineage, bans: Default::default(), ..own.clone() }
        }
        None => own.clone(),
    };
    passes.into_iter().try_for_each(|pass| joined.enter(pass)).map_err(JoinError::Refused)?;
    joined
        .check()
        .map_err(|reason| JoinError::Refused(format!("this node would not be a member: {reason}")))?;
    contacts.retain(|contact| contact.id != node);
    contacts.push(Contact { id: token.inviter, addresses: token.addresses.clone() });
    Ok((joined, contacts))
}

/// Uses a swarm of its own, which listens nowhere.
async fn present(
    own: &Credentials,
    token: &Token,
    listen: IpAddr,
    request: &Request,
) -> io::Result<Result<Admission, String>> {
    if listen.is_loopback() && !token.addresses.iter().any(Address::is_loopback) {
        return Err(io::Error::other("this node listens on loopback only; change `--listen`"));
    }
    let book = Arc::new(Mutex::new(Book::default()));
    book.lock().hint(Contact { id: token.inviter, addresses: token.addresses.clone() });
    let swarm = swarm::build(&own.node_key, book.clone(), listen)?;
    let control = swarm.behaviour().streams.new_control();
    let (commands, queue) = mpsc::channel(1);
    tokio::spawn(Driver::new(swarm, book.clone(), mpsc::channel(1).0).run(queue));
    let (dialer, control) = (&Dialer { book: &book, commands: &commands, listen }, &control);
    let refusal = &Mutex::new(None);
    let enter = |relay| async move {
        *refusal.lock() = nat::knock(control, dialer.directly(relay).await?, token).await?.err();
        refusal.lock().clone().map_or(Ok(()), |reason| Err(io::Error::other(reason)))
    };
    let peer = match dialer.any_way(token.inviter, enter).await {
        Ok(peer) => peer,
        Err(error) => return refusal.lock().take().map(Err).ok_or(error),
    };
    let mut stream = streams::open(control, peer, streams::JOIN).await?;
    streams::send(&mut stream, request).await?;
    streams::receive(&mut stream).await
}

impl Shared {
    pub(crate) async fn answer_join(self: Arc<Self>, node: NodeId, mut stream: Stream) -> io::Result<()> {
        let request = streams::receive(&mut stream).await?;
        let answer = self.admit_newcomer(node, request).await;
        match &answer {
            Ok(_) => tracing::info!(?node, "admitted a node to the grid"),
            Err(reason) => tracing::debug!(?node, reason, "refused an invitation"),
        }
        streams::send(&mut stream, &answer).await?;
        tokio::io::AsyncWriteExt::shutdown(&mut stream).await
    }

    async fn admit_newcomer(&self, node: NodeId, request: Request) -> Result<Admission, String> {
        let own = &self.credentials();
        request.invitation.check(own)?;
        check_name("site", &request.site_name)?;
        if own.bans.cover(&Descent { site: request.site, nodes: vec![node] }) {
            return Err("its site has banned this node or its site".into());
        }
        let Role::Site { may_invite } = request.invitation.role else {
            let ticket =
                if let Role::Rented { ticket } = request.invitation.role { Some(ticket) } else { None };
            return Ok(Admission {
                site: Some((own.lineage.extended_for(node, ticket, &own.node_key), own.site_secret)),
                passes: own.passes.clone(),
                contacts: self.neighbours(|_, _| true).await,
            });
        };
        let pass = request.invitation.grid(own).ok_or("it has left that grid since")?;
        let (site, grid) = (Site { id: request.site, name: request.site_name, may_invite }, pass.grid());
        let is_in_grid =
            |book: &Book, node| book.member(node).is_some_and(|member| member.grids.contains(&grid));
        Ok(Admission {
            site: None,
            passes: vec![pass.extended(site, &own.lineage, &own.node_key)],
            contacts: self.neighbours(is_in_grid).await,
        })
    }
}
