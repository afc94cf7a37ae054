//! Two twins meeting directly. libp2p refuses a connection between equal ids, so the caller dials with a
//! throwaway key, and proves with a signature that it has the node's key too.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::time::Instant;
use troc_model::{NodeId, Text};

use crate::context::Context;
use crate::local_node::LocalNode;
use crate::nat::Dialer;
use crate::peers::SharedPeerTable;
use crate::streams::{self, Stream};
use crate::swarm::{self, Driver};
use crate::wire::{self, TwinIntroduction, TwinRequest};
use crate::{Contact, Key, key};

const TIME_BETWEEN_CALLS: Duration = Duration::from_secs(2);
/// How many calls in a row a twin that has answered may miss. An address that never answered gets one call.
const MAX_MISSED_CALLS: u32 = 5;

/// Calls an address, and goes on calling for as long as a twin answers there.
pub(super) async fn keep_calling(context: Arc<Context>, socket: SocketAddr) {
    let mut calls_left = 1;
    while calls_left > 0 {
        calls_left -= 1;
        match call(&context.local, socket).await {
            // The address leads back to this node, as through a forwarded port.
            Ok(answer) if answer.incarnation == context.local.incarnation => return,
            Ok(TwinIntroduction { incarnation, name, .. }) => {
                context.twins.known.lock().note_meeting(incarnation, name, Some(socket), Instant::now());
                calls_left = MAX_MISSED_CALLS;
            }
            Err(error) => tracing::debug!(%socket, %error, "no twin answers"),
        }
        tokio::time::sleep(TIME_BETWEEN_CALLS).await;
    }
}

/// Asks through a swarm of its own, which listens nowhere and ends with this call. Only a node that has this
/// node's key can answer.
async fn call(local: &LocalNode, socket: SocketAddr) -> io::Result<TwinIntroduction> {
    let throwaway_key = Key::generate();
    let listen = local.listen.ip();
    let peers = SharedPeerTable::default();
    peers.lock().add_addresses(Contact { id: local.id, addresses: vec![socket.into()] });
    let (found_nodes, _) = mpsc::channel(1);
    let (driver, swarm) =
        Driver::new(swarm::build(&throwaway_key, &peers, listen)?, peers.clone(), found_nodes);
    tokio::spawn(driver.run());

    let dialer = Dialer { peers: &peers, swarm: &swarm, listen };
    let twin = dialer.dial_directly(local.id).await?;
    let signature = local.credentials().node_key.sign(&TwinRequest::statement(throwaway_key.node_id()));
    let request = TwinRequest { introduction: introduce(local), signature: Text(signature) };
    let mut stream = swarm.open_stream(twin, wire::TWIN).await?;
    streams::send(&mut stream, &request).await?;
    Ok(streams::receive(&mut stream).await?)
}

/// Answers a call, if it comes from a node that has this node's key.
pub(crate) async fn answer(context: Arc<Context>, caller: NodeId, mut stream: Stream) -> io::Result<()> {
    let local = &context.local;
    let TwinRequest { introduction, signature } = context.undecodable.receive(caller, &mut stream).await?;
    if !key::verify(&local.id.0, &TwinRequest::statement(caller), &signature) {
        return Err(io::Error::other("it does not have this node's key"));
    }
    let TwinIntroduction { incarnation, name, port } = introduction;
    if incarnation != local.incarnation {
        let ip = context.peers.lock().get(caller).and_then(|peer| peer.last_ip);
        let address = ip.map(|ip| SocketAddr::new(ip, port));
        context.twins.known.lock().note_meeting(incarnation, name, address, Instant::now());
    }
    streams::send(&mut stream, &introduce(local)).await?;
    stream.shutdown().await
}

fn introduce(local: &LocalNode) -> TwinIntroduction {
    TwinIntroduction { incarnation: local.incarnation, name: local.name.clone(), port: local.listen.port() }
}
