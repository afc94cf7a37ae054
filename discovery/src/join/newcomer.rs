//! The newcomer's side of joining: it presents a token, and checks the certificates that it gets.

use std::io;
use std::net::IpAddr;

use libp2p::PeerId;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::mpsc;
use troc_model::codec;

use crate::bans::Bans;
use crate::nat::Dialer;
use crate::peers::SharedPeerTable;
use crate::records::{MAX_COMPARISON_BYTES, SiteRecords};
use crate::streams::{self, HANDSHAKE_TIME, ReceiveError, Stream};
use crate::swarm::{self, Driver, SwarmHandle};
use crate::wire::{self, Admission, InvitationVerdict, JoinAnswer, JoinRequest, NatRequest, SiteMembership};
use crate::{Address, Contact, Credentials, Token};

/// Why a node did not get into a grid. Nothing has changed for the node.
#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    /// The request makes no sense, or the inviter refused it.
    #[error("cannot join: {0}")]
    Refused(String),
    /// The inviter did not answer.
    #[error("cannot join: cannot reach the inviting node at {addresses}: {cause}")]
    Unreachable {
        /// The inviter's addresses, as the token gives them.
        addresses: String,
        /// Why the inviter could not be reached.
        cause: io::Error,
    },
}

/// Presents a token to the node that issued it. Gives the new credentials and some members, of which the
/// inviter is the last.
///
/// `listen` is where this node will listen. A new site is named `site_name`, or else `node_name`.
pub async fn join(
    own: &Credentials,
    token: &Token,
    listen: IpAddr,
    site_name: Option<&str>,
    node_name: &str,
) -> Result<(Credentials, Vec<Contact>), JoinError> {
    let request = make_request(own, token, site_name, node_name).map_err(JoinError::Refused)?;
    let (answer, records) = ask_inviter(own, token, listen, &request).await.map_err(|cause| {
        let addresses: Vec<String> = token.addresses.iter().map(ToString::to_string).collect();
        JoinError::Unreachable { addresses: addresses.join(", "), cause }
    })?;
    let Admission { site, passes, neighbours } = answer.map_err(|reason| {
        JoinError::Refused(format!("the inviting node says that {}", reason.replace(char::is_control, " ")))
    })?;

    let mut joined = own.clone();
    if let Some(SiteMembership { node_chain, site_secret }) = site
        && token.invitation.moves_to_another_site(own)
    {
        joined.node_chain = node_chain;
        joined.site_secret = site_secret;
        joined.bans = Bans::default();
        joined.records = records;
    }
    for pass in passes {
        joined.enter_grid(pass).map_err(JoinError::Refused)?;
    }
    if let Err(reason) = joined.check() {
        return Err(JoinError::Refused(format!("this node would not be a member: {reason}")));
    }

    let mut contacts: Vec<Contact> = neighbours.into_iter().map(Contact::from).collect();
    contacts.retain(|contact| contact.id != own.node_key.node_id());
    contacts.push(inviter_contact(token));
    Ok((joined, contacts))
}

fn inviter_contact(token: &Token) -> Contact {
    Contact { id: token.inviter, addresses: token.addresses.clone() }
}

fn make_request(
    own: &Credentials,
    token: &Token,
    site_name: Option<&str>,
    node_name: &str,
) -> Result<JoinRequest, String> {
    own.check_may_choose_grids()?;
    if token.invitation.moves_to_another_site(own) && own.is_in_a_grid() {
        return Err(format!(
            "this token adds a machine to another site, and this node is already in the site `{}`; \
             get a token with `--new-site`, or first leave every grid with `troc grid leave`",
            own.site_name()
        ));
    }
    if site_name.is_some() && token.invitation.role.is_machine() {
        let hint = "this token adds a machine to the inviter's site; for `--site`, get one with `--new-site`";
        return Err(hint.into());
    }
    let site_name = own.site_name_for_new_grid(site_name, node_name)?.into();
    Ok(JoinRequest { invitation: token.invitation.clone(), site: own.site(), site_name })
}

/// Sends the request through a swarm of its own, which listens nowhere and ends with this call.
async fn ask_inviter(
    own: &Credentials,
    token: &Token,
    listen: IpAddr,
    request: &JoinRequest,
) -> io::Result<(JoinAnswer, SiteRecords)> {
    if listen.is_loopback() && !token.addresses.iter().any(Address::is_loopback) {
        return Err(io::Error::other("this node listens on loopback only; change `--listen`"));
    }
    let peers = SharedPeerTable::default();
    peers.lock().add_addresses(inviter_contact(token));
    // A newcomer has nothing to prove yet, so it greets nobody.
    let (found_nodes, _) = mpsc::channel(1);
    let (driver, swarm) =
        Driver::new(swarm::build(&own.node_key, &peers, listen)?, peers.clone(), found_nodes);
    tokio::spawn(driver.run());

    let dialer = &Dialer { peers: &peers, swarm: &swarm, listen };
    // A refusal that came through a relay tells the user more than the failure of the dial.
    let relayed_refusal = &Mutex::new(None);
    let introduce_to_relay = |relay| async move {
        let relay = dialer.dial_directly(relay).await?;
        let verdict = ask_relay_for_circuit(dialer.swarm, relay, token).await?;
        *relayed_refusal.lock() = verdict.clone().err();
        verdict.map_err(io::Error::other)
    };
    let inviter = match dialer.dial(token.inviter, introduce_to_relay).await {
        Ok(inviter) => inviter,
        Err(error) => {
            return match relayed_refusal.lock().take() {
                Some(reason) => Ok((Err(reason), SiteRecords::default())),
                None => Err(error),
            };
        }
    };
    let mut stream = swarm.open_stream(inviter, wire::JOIN).await?;
    streams::send(&mut stream, request).await?;
    let answer = streams::receive(&mut stream).await?;
    Ok((answer, streams::within(HANDSHAKE_TIME, receive_records(stream)).await?))
}

/// Receives the site's records that follow an answer. They are empty if the inviter sends none.
async fn receive_records(stream: Stream) -> Result<SiteRecords, ReceiveError> {
    let mut stream = BufReader::new(stream);
    if stream.fill_buf().await?.is_empty() {
        return Ok(SiteRecords::default());
    }
    Ok(codec::decode(&streams::read_message(&mut stream, MAX_COMPARISON_BYTES).await?)?)
}

/// Asks a relay for a circuit to the node that issued a token, and gives that node's verdict on the token.
async fn ask_relay_for_circuit(
    swarm: &SwarmHandle,
    relay: PeerId,
    token: &Token,
) -> io::Result<InvitationVerdict> {
    let mut stream = swarm.open_stream(relay, wire::NAT).await?;
    let request =
        NatRequest::AllowCircuitToInviter { inviter: token.inviter, invitation: token.invitation.blinded() };
    streams::send(&mut stream, &request).await?;
    streams::receive(&mut stream).await.map_err(|_| io::Error::other("its relay has lost touch with it"))
}
