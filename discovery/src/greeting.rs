//! How two nodes prove their site and their grids to each other, and state their builds.
//!
//! Both nodes first send their [`Tags`]: digests that only a node of the same site or grid recognises. The
//! dialer then sends its greeting, and the acceptor answers with its own only if the dialer has proved its
//! membership. So any other node gets only tags, which mean nothing to it.

#[cfg(test)]
mod tests;

use std::io;
use std::time::{Duration, SystemTime};

use libp2p::PeerId;
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;
use troc_model::NodeId;
use troc_model::internal::Capability;

use crate::bans::Bans;
use crate::certificates::{Pass, is_label};
use crate::channel_table::Greeted;
use crate::context::Context;
use crate::credentials::MAX_GRIDS;
use crate::local_node::LocalNode;
use crate::nat::reports;
use crate::peers::Membership;
use crate::records::Entries;
use crate::standing::{Ancestry, GridInvitations};
use crate::streams::{self, ReceiveError, Stream};
use crate::swarm::{Command, NatCommand};
use crate::wire::{ChannelVersion, Greeting, Hello, RecordsNote, Tags};
use crate::{Member, expulsion, record_exchange, twins};

const NOTHING_IN_COMMON: &str = "it is in none of this node's grids";
const EXCLUDED: &str = "this site has banned or removed it, or one that invited it";
/// If a peer has run for less than this, this node closes any connection to the peer's earlier process. After
/// longer, those connections have timed out, and the clocks of the two nodes may have drifted apart.
const JUST_STARTED: Duration = Duration::from_secs(60);

/// What a peer may be shown of this node's credentials.
struct Disclosure {
    passes: Vec<Pass>,
    /// Only a node of this site sees the bans.
    is_own_site: bool,
}

/// What the certificates in a hello prove.
struct Proof {
    site_name: String,
    ancestry: Ancestry,
}

/// Greets a connected node on a new stream, which can then serve as a channel.
pub(crate) async fn greet(context: &Context, node: NodeId, peer: PeerId) -> io::Result<(Stream, Greeted)> {
    let began = Instant::now();
    let (mut stream, version) = open_newest_channel(context, peer).await?;
    let disclosure = exchange_tags(context, node, &mut stream).await?;
    streams::send_bytes(&mut stream, &own_greeting(context, node, disclosure).encode(version)).await?;
    let greeting = match receive_greeting(&mut stream, version).await {
        Ok(greeting) => greeting,
        Err(ReceiveError::Io(_)) => return Err(io::Error::other("it does not count this node as a member")),
        Err(error) => return Err(context.undecodable.note(node, error)),
    };
    let their_checksum = greeting.records.as_ref().map(|note| note.checksum);
    let greeted = admit(context, node, greeting, began).await?;
    if their_checksum.is_some_and(|theirs| theirs != context.local.credentials().records.checksum()) {
        context.local.compare_soon_with(node);
    }
    Ok((stream, greeted))
}

/// Answers the greeting of a node that has opened a channel.
pub(crate) async fn answer(
    context: &Context,
    node: NodeId,
    stream: &mut Stream,
    version: ChannelVersion,
) -> io::Result<Greeted> {
    let began = Instant::now();
    exchange_tags(context, node, stream).await?;
    let received = receive_greeting(stream, version).await;
    let greeting = received.map_err(|error| context.undecodable.note(node, error))?;
    if let Some(notice) = notice_of_exclusion(context, node, &greeting) {
        streams::send_bytes(stream, &notice.encode(version)).await?;
        stream.shutdown().await?;
    }
    let greeted = admit(context, node, greeting, began).await?;
    let own = context.local.credentials();
    let is_own_site = greeted.member.site == own.site();
    let mut passes = own.passes.clone();
    passes.retain(|pass| is_own_site || greeted.member.grids.contains(&pass.grid()));
    let answer = own_greeting(context, node, Disclosure { passes, is_own_site });
    streams::send_bytes(stream, &answer.encode(version)).await?;
    Ok(greeted)
}

/// If `node` is a machine of this site that has been shut out, gives a greeting that tells it so. Otherwise the machine
/// would go on acting as a member. The greeting shows no grid.
fn notice_of_exclusion(context: &Context, node: NodeId, theirs: &Greeting) -> Option<Greeting> {
    let own = context.local.credentials();
    let chain = &theirs.hello.node_chain;
    let is_due = chain.site == own.site()
        && theirs.build.has(Capability::SiteRecords)
        && own.exclusion_of(chain).is_some()
        && chain.verify(node).is_ok();
    if !is_due {
        return None;
    }
    let mut notice = own_greeting(context, node, Disclosure { passes: Vec::new(), is_own_site: true });
    notice.records.as_mut()?.excluding = own.records.entries_about(&chain.path().ids(), chain.rental());
    Some(notice)
}

/// Opens a stream with the newest version of the channel that both nodes speak. The result is not
/// remembered, because the peer may restart as an earlier or a later version.
async fn open_newest_channel(context: &Context, peer: PeerId) -> io::Result<(Stream, ChannelVersion)> {
    let open = |version: ChannelVersion| async move {
        let stream = context.swarm.open_stream(peer, version.protocol()).await?;
        io::Result::Ok((stream, version))
    };
    let newest = ChannelVersion::newest_of(context.local.build);
    match open(newest).await {
        Err(error) if newest != ChannelVersion::One && streams::is_unsupported_protocol(&error) => {}
        opened => return opened,
    }
    let fallback = open(ChannelVersion::One).await?;
    // The refusal may have been a stream that broke, or have come from a process that has since been
    // upgraded. Two new nodes would then take each other for old ones, so the peer is asked once more.
    match open(newest).await {
        Err(error) if streams::is_unsupported_protocol(&error) => Ok(fallback),
        opened => opened,
    }
}

/// Finds what a node may be shown. A node that may see no pass is forgotten as a member.
async fn exchange_tags(context: &Context, node: NodeId, stream: &mut Stream) -> io::Result<Disclosure> {
    streams::send(stream, &Tags::new(&context.local.credentials(), node)).await?;
    let tags: Tags = context.undecodable.receive(node, stream).await?;
    let own = context.local.credentials();
    let passes = tags.passes_to_show(&own, node);
    if !passes.is_empty() {
        return Ok(Disclosure { passes, is_own_site: tags.are_from_own_site(&own, node) });
    }
    let mut peers = context.peers.lock();
    let peer = peers.entry(node);
    if peer.is_contact {
        context.local.needs_saving.notify_one();
    }
    peer.forget_membership();
    Err(io::Error::other(NOTHING_IN_COMMON))
}

fn own_greeting(context: &Context, receiver: NodeId, disclosure: Disclosure) -> Greeting {
    let Disclosure { passes, is_own_site } = disclosure;
    let local = &context.local;
    let own = local.credentials();
    let is_in_shown_grid = |relay: &Member| passes.iter().any(|pass| relay.grids.contains(&pass.grid()));
    let address_report = reports::own_report(context, receiver, |peers, relay| {
        peers.member(relay).is_some_and(is_in_shown_grid)
    });
    let hello = Hello {
        node_chain: own.node_chain.clone(),
        passes,
        bans: if is_own_site { own.bans.clone() } else { Bans::default() },
        name: local.name.clone(),
        slots: local.slots,
        incarnation: local.incarnation,
        uptime: local.started.elapsed(),
        address_report,
    };
    let peers = context.peers.lock();
    let sightings = peers.get(receiver).map(|peer| peer.incarnations.sightings(Instant::now()));
    let records = (is_own_site && local.build.has(Capability::SiteRecords))
        .then(|| RecordsNote { checksum: own.records.checksum(), excluding: Entries::new() });
    Greeting { build: local.build, hello, sightings: sightings.unwrap_or_default(), records }
}

async fn receive_greeting(stream: &mut Stream, version: ChannelVersion) -> Result<Greeting, ReceiveError> {
    Ok(Greeting::decode(&streams::receive_bytes(stream).await?, version)?)
}

/// Checks a node's certificates. If the node is of this site, this node first enters the site's grids
/// that it lacks.
fn check_certificates(local: &LocalNode, node: NodeId, hello: &Hello) -> Result<Proof, &'static str> {
    hello.node_chain.verify(node)?;
    let own = local.credentials();
    if own.exclusion_of(&hello.node_chain).is_some() {
        return Err(EXCLUDED);
    }
    let site = hello.node_chain.site;
    let is_own_site = site == own.site();
    let passes = &hello.passes[..hello.passes.len().min(MAX_GRIDS)];
    if is_own_site && hello.node_chain.rental().is_none() {
        for pass in passes.iter().filter(|pass| !own.left_grids.contains(&pass.grid())) {
            if let Err(reason) = local.enter_grid(pass) {
                tracing::warn!(grid = pass.grid_name(), reason, "cannot enter a grid of this site");
            }
        }
    }

    let mut site_name = is_own_site.then(|| own.site_name().to_string());
    let mut grids = Vec::new();
    for grid in local.credentials().grid_ids() {
        let Some(pass) = passes.iter().find(|pass| pass.grid() == grid) else { continue };
        pass.verify(site)?;
        if site_name.is_none() {
            site_name = Some(pass.site().name.clone());
        }
        grids.push(GridInvitations { grid, invitations: pass.invitations() });
    }
    let ancestry = Ancestry { path: hello.node_chain.path(), rental: hello.node_chain.rental(), grids };
    Ok(Proof { site_name: site_name.ok_or(NOTHING_IN_COMMON)?, ancestry })
}

/// Records a node as a member, if its greeting proves that it is one. `began` is a time before the node
/// wrote the greeting.
async fn admit(context: &Context, node: NodeId, greeting: Greeting, began: Instant) -> io::Result<Greeted> {
    let refusal = |reason| io::Error::other(format!("it is not a member: {reason}"));
    let Greeting { build, hello, sightings, records } = greeting;
    let Proof { site_name, ancestry } = check_certificates(&context.local, node, &hello).map_err(refusal)?;
    let site = hello.node_chain.site;
    if site == context.local.credentials().site() && ancestry.rental.is_none() {
        expulsion::learn_bans(context, hello.bans).await;
        if let Some(note) = records.filter(|note| !note.excluding.is_empty()) {
            expulsion::change_records(context, |own| own.merge(note.excluding)).await;
        }
    }
    if let Some(exclusion) = context.local.credentials().own_exclusion() {
        return Err(io::Error::other(format!("this node is no member: {exclusion}")));
    }
    if !is_label(&hello.name) {
        return Err(refusal("bad name"));
    }
    if context.local.credentials().remaining_grids(&ancestry).is_some() {
        record_exchange::note_invitees(context, &ancestry, &hello.name).await;
    }
    // A killed node closes no QUIC connection, and libp2p opens each stream on any connection that it has.
    if hello.uptime < JUST_STARTED
        && let Some(started) = began.checked_sub(hello.uptime)
    {
        context.swarm.send(Command::Nat(NatCommand::CloseOlderConnections { node, than: started })).await;
    }
    let report = reports::resolve_names(context, hello.address_report).await;
    let member = {
        let mut peers = context.peers.lock();
        // The bans and records are read under the table's lock. A later change then finds the member there.
        let own = context.local.credentials();
        let grids = own.remaining_grids(&ancestry).ok_or_else(|| refusal(EXCLUDED))?;
        let member = Member {
            id: node,
            name: hello.name,
            site,
            site_name,
            is_stranger: own.is_stranger(site, &grids),
            grids,
            rental: hello.node_chain.rental(),
            slots: hello.slots,
            address: reports::record(&context.local, &mut peers, node, report),
        };
        let peer = peers.entry(node);
        if !peer.is_contact {
            context.local.needs_saving.notify_one();
        }
        peer.membership = Some(Membership { member: member.clone(), ancestry, build });
        peer.is_contact = true;
        peer.missed_census = false;
        peer.last_heard = Some(SystemTime::now());
        let sockets = peer.sockets().collect();
        let written = began..Instant::now();
        if peer.incarnations.note_greeting(hello.incarnation, member.name.clone(), sockets, written) {
            context.twins.alert(node);
        }
        member
    };
    // Anyone can be a stranger, and must not get this node to dial an address or to raise an alarm.
    if !member.is_stranger {
        twins::learn_from(context, &sightings);
    }
    reports::update_routing(context, node).await;
    Ok(Greeted { member, build, incarnation: hello.incarnation })
}
