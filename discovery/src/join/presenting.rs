//! Taking a newcomer's request to the nodes that its token names, until one admits it.

use std::collections::HashSet;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use libp2p::PeerId;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::mpsc;
use troc_model::{NodeId, codec};

use crate::nat::Dialer;
use crate::peers::SharedPeerTable;
use crate::records::{MAX_COMPARISON_BYTES, SiteRecords};
use crate::streams::{self, HANDSHAKE_TIME, ReceiveError, Stream};
use crate::swarm::{self, Driver, SwarmHandle};
use crate::wire::{self, Admission, InvitationVerdict, JoinAnswer, JoinRequest, NatRequest};
use crate::{Address, Contact, Credentials, Pass, Token, key};

/// How long the inviter of a private token is tried before its stand-ins are tried too.
const HEAD_START: Duration = Duration::from_secs(1);

/// Why a node did not get into a grid. Nothing has changed for the node.
#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    /// The request makes no sense, or a member refused it.
    #[error("cannot join: {0}")]
    Refused(String),
    /// None of the nodes that the token names has answered.
    #[error(
        "cannot join: cannot reach any node that the token names ({addresses}): {cause}; \
         check the network, or ask for a newer token"
    )]
    Unreachable {
        /// The addresses that the token gives.
        addresses: String,
        /// Why one of the nodes could not be reached.
        cause: io::Error,
    },
}

/// A request that has been granted.
pub(super) struct Answered {
    pub(super) by: Contact,
    pub(super) admission: Admission,
    pub(super) records: SiteRecords,
}

/// What has come of trying to reach one of the nodes that a token names.
enum DialOutcome {
    Connected(Contact),
    /// The inviter has refused the token through its relay, for this reason.
    Refused(String),
    InviterUnreachable(io::Error),
}

/// Sends the request through a swarm of its own, which listens nowhere and ends with this call.
pub(super) async fn present(
    own: &Credentials,
    token: &Token,
    listen: IpAddr,
    request: &JoinRequest,
) -> Result<Answered, JoinError> {
    let unreachable = |cause| {
        let addresses = Vec::from_iter(token.endpoints().iter().map(Address::to_string)).join(", ");
        JoinError::Unreachable { addresses, cause }
    };
    if listen.is_loopback() && !token.addresses.iter().any(Address::is_loopback) {
        return Err(unreachable(io::Error::other("this node listens on loopback only; change `--listen`")));
    }
    let peers = SharedPeerTable::default();
    // A newcomer has nothing to prove yet, so it greets nobody.
    let (found_nodes, _) = mpsc::channel(1);
    let swarm = swarm::build(&own.node_key, &peers, listen).map_err(unreachable)?;
    let (driver, swarm) = Driver::new(swarm, peers.clone(), found_nodes);
    tokio::spawn(driver.run());

    let dialer = &Dialer { peers: &peers, swarm: &swarm, listen };
    let is_public = token.invitation.is_marked_public();
    let mut dials =
        if is_public { reach_any_member(dialer, token) } else { reach_inviter_or_stand_ins(dialer, token) };
    let mut asked = HashSet::new();
    let mut failure = unreachable(io::Error::other("no member of the grid answers there"));
    while let Some(outcome) = dials.next().await {
        let contact = match outcome {
            DialOutcome::Connected(contact) if asked.insert(contact.id) => contact,
            DialOutcome::Connected(_) => continue,
            DialOutcome::Refused(reason) => return Err(refusal("the inviting node", &reason)),
            DialOutcome::InviterUnreachable(cause) => {
                if !matches!(failure, JoinError::Refused(_)) {
                    failure = unreachable(cause);
                }
                continue;
            }
        };
        let is_inviter = contact.id == token.inviter;
        match ask(&swarm, contact.id, request).await {
            Ok((Ok(admission), records)) if !is_public || is_for_public_grid_of(token, &admission) => {
                return Ok(Answered { by: contact, admission, records });
            }
            Ok((Err(reason), _)) if is_inviter && !is_public => {
                return Err(refusal("the inviting node", &reason));
            }
            Ok((Err(reason), _)) => {
                failure = refusal(&format!("the node at {}", contact.addresses[0]), &reason)
            }
            Err(cause) if !matches!(failure, JoinError::Refused(_)) => failure = unreachable(cause),
            _ => {}
        }
    }
    Err(failure)
}

fn refusal(speaker: &str, reason: &str) -> JoinError {
    JoinError::Refused(format!("{speaker} says that {}", reason.replace(char::is_control, " ")))
}

/// Whoever answers at a public token's address may be anyone, and must not bring this node into any other grid.
fn is_for_public_grid_of(token: &Token, admission: &Admission) -> bool {
    let is_right = |pass: &Pass| pass.is_public() && pass.grid().0.starts_with(&token.invitation.target);
    admission.site.is_none() && matches!(&admission.passes[..], [pass] if is_right(pass))
}

/// Connects to whoever listens at the addresses of a public token.
fn reach_any_member<'a>(dialer: &'a Dialer, token: &Token) -> BoxStream<'a, DialOutcome> {
    let dials = token.endpoints().into_iter().map(|address| dialer.dial_anyone(address));
    stream::select_all(dials).map(DialOutcome::Connected).boxed()
}

/// Connects to the inviter of a private token and to its stand-ins. Each must prove that it has the key which the token
/// names.
fn reach_inviter_or_stand_ins<'a>(dialer: &'a Dialer, token: &'a Token) -> BoxStream<'a, DialOutcome> {
    let reach_stand_in = move |contact: Contact| async move {
        tokio::time::sleep(HEAD_START).await;
        dialer.peers.lock().add_addresses(contact.clone());
        dialer.dial_directly(contact.id).await.ok().map(|_| DialOutcome::Connected(contact))
    };
    let stand_ins: stream::FuturesUnordered<_> = token.other_members().map(reach_stand_in).collect();
    stream::select(reach_inviter(dialer, token).into_stream(), stand_ins.filter_map(std::future::ready))
        .boxed()
}

async fn reach_inviter(dialer: &Dialer<'_>, token: &Token) -> DialOutcome {
    dialer.peers.lock().add_addresses(token.inviter_contact());
    // A refusal that came through a relay tells the user more than the failure of the dial.
    let relayed_refusal = &Mutex::new(None);
    let introduce_to_relay = |relay| async move {
        let relay = dialer.dial_directly(relay).await?;
        let verdict = ask_relay_for_circuit(dialer.swarm, relay, token).await?;
        *relayed_refusal.lock() = verdict.clone().err();
        verdict.map_err(io::Error::other)
    };
    match dialer.dial(token.inviter, introduce_to_relay).await {
        Ok(_) => DialOutcome::Connected(token.inviter_contact()),
        Err(error) => {
            relayed_refusal.lock().take().map_or(DialOutcome::InviterUnreachable(error), DialOutcome::Refused)
        }
    }
}

/// Sends the request to a connected node.
async fn ask(
    swarm: &SwarmHandle,
    node: NodeId,
    request: &JoinRequest,
) -> io::Result<(JoinAnswer, SiteRecords)> {
    let peer = key::peer_id(node).ok_or_else(|| io::Error::other("that is not a node"))?;
    let mut stream = swarm.open_stream(peer, wire::JOIN).await?;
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
