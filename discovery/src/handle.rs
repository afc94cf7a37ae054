//! The running swarm, as the rest of a node sees it.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use libp2p::StreamProtocol;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use troc_model::{Digest, NodeId};

use crate::book::{Book, Contact, Member};
use crate::channel::Channel;
use crate::streams::{self, Stream};
use crate::swarm::{self, Command, Driver};
use crate::{Credentials, NetworkSettings, Pass, Role, Token, key, nat};

/// Where what members send is delivered. It may outlive several swarms.
#[derive(Clone)]
pub struct Inbox {
    /// Messages from channels, in order for each sender.
    pub messages: mpsc::Sender<(Member, Vec<u8>)>,
    /// Streams from [`Discovery::open`].
    pub streams: mpsc::Sender<(Member, Stream)>,
    /// Streams from [`Discovery::open_in_site`]. Only nodes of this site get one accepted.
    pub site_streams: mpsc::Sender<(Member, Stream)>,
    /// Streams from [`Discovery::open_for_logs`].
    pub log_streams: mpsc::Sender<(Member, Stream)>,
}

/// How a node presents itself.
pub struct Settings {
    /// Its keys and certificates.
    pub credentials: Credentials,
    /// Its label.
    pub name: String,
    /// How many tasks it runs at once.
    pub slots: u32,
    /// Where it listens. Port 0 picks a free one.
    pub listen: SocketAddr,
    /// How it is reached.
    pub network: NetworkSettings,
    /// The members that it knew.
    pub contacts: Vec<Contact>,
}

/// The swarm could not listen.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct StartError {
    /// Where.
    pub address: SocketAddr,
    /// Why.
    pub cause: io::Error,
}

pub(crate) struct Shared {
    id: NodeId,
    /// They gain grids and bans while the swarm runs, and change in no other way.
    credentials: RwLock<Arc<Credentials>>,
    pub(crate) name: String,
    pub(crate) slots: u32,
    pub(crate) listen: SocketAddr,
    pub(crate) incarnation: u64,
    pub(crate) started: Instant,
    pub(crate) book: Arc<Mutex<Book>>,
    pub(crate) channels: Mutex<HashMap<NodeId, Channel>>,
    pub(crate) control: libp2p_stream::Control,
    pub(crate) inbox: Inbox,
    /// The contacts or the credentials have changed.
    pub(crate) changed: Notify,
    pub(crate) news_for_members: Notify,
    /// Canceled once the node has tried to reach the members that it knew.
    pub(crate) first_attempt: CancellationToken,
    pub(crate) commands: mpsc::Sender<Command>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

/// A cheap handle to a running swarm.
#[derive(Clone)]
pub struct Discovery(pub(crate) Arc<Shared>);

impl Discovery {
    /// Listens, and starts to look for the members that it knew.
    pub async fn start(settings: Settings, inbox: Inbox) -> Result<Self, StartError> {
        let Settings { credentials, name, slots, listen, network, contacts } = settings;
        let started = Instant::now();
        let failed = |cause| StartError { address: listen, cause };
        let book = Arc::new(Mutex::new(Book::default()));
        book.lock().reach.settings = network;
        for contact in contacts {
            let mut book = book.lock();
            book.page(contact.id).met = true;
            book.hint(contact);
        }
        let mut swarm = swarm::build(&credentials.node_key, book.clone(), listen.ip()).map_err(failed)?;
        let listen = swarm::listen(&mut swarm, listen).map_err(failed)?;
        let ((commands, queue), (dialed, mut to_greet)) = (mpsc::channel(256), mpsc::channel(256));
        let shared = Arc::new(Shared {
            id: credentials.node_key.node_id(),
            credentials: RwLock::new(credentials.into()),
            name,
            slots,
            listen,
            incarnation: fastrand::u64(..),
            started,
            book: book.clone(),
            channels: Mutex::default(),
            control: swarm.behaviour().streams.new_control(),
            inbox,
            changed: Notify::new(),
            news_for_members: Notify::new(),
            first_attempt: CancellationToken::new(),
            commands,
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        shared.accept(streams::JOIN, false, Shared::answer_join);
        shared.accept(streams::CHANNEL, false, Shared::accept_channel);
        shared.accept(streams::CENSUS, true, Shared::answer_census);
        shared.accept(streams::DATA, true, |shared, node, stream| async move {
            deliver(&shared.inbox.streams, shared.member(node), stream).await
        });
        shared.accept(streams::LOGS, true, |shared, node, stream| async move {
            deliver(&shared.inbox.log_streams, shared.member(node), stream).await
        });
        shared.accept(streams::SITE, true, |shared, node, stream| async move {
            let member = shared.member(node).filter(|member| member.site == shared.credentials().site());
            deliver(&shared.inbox.site_streams, member, stream).await
        });
        shared.accept(nat::PROTOCOL, false, Shared::answer_reach);
        let mut driver = Driver::new(swarm, book, dialed);
        // A machine whose interfaces are all down has no address to wait for.
        _ = tokio::time::timeout(Duration::from_secs(1), driver.until_listening()).await;
        shared.spawn(driver.run(queue));
        shared.spawn(shared.clone().stay_attached());
        shared.spawn(shared.clone().spread_news());
        shared.stay_reachable();
        let greeter = shared.clone();
        shared.spawn(async move {
            while let Some(node) = to_greet.recv().await {
                greeter.channel(node);
            }
        });
        Ok(Self(shared))
    }

    /// Closes every connection and frees the port.
    pub async fn stop(&self) {
        self.0.stop.cancel();
        self.0.first_attempt.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    /// Waits until the node has found the grid, or has tried once.
    pub async fn attached(&self) {
        self.0.first_attempt.cancelled().await;
    }

    /// The node's keys and certificates.
    pub fn credentials(&self) -> Arc<Credentials> {
        self.0.credentials()
    }

    /// Enters further grids of this site, and waits until some of their members have been greeted.
    pub async fn enter(&self, passes: &[Pass], mut contacts: Vec<Contact>) -> Result<(), String> {
        const GREETED: usize = 32;
        passes.iter().try_for_each(|pass| self.0.enter(pass))?;
        contacts.drain(..contacts.len().saturating_sub(GREETED));
        for contact in &contacts {
            let mut book = self.0.book.lock();
            book.page(contact.id).met = true;
            book.hint(contact.clone());
        }
        let greetings = futures::future::join_all(contacts.iter().map(|contact| self.0.greet(contact.id)));
        self.0.stop.run_until_cancelled(greetings).await;
        self.0.locate(self.0.id).await;
        Ok(())
    }

    /// Where it listens.
    pub fn listen_address(&self) -> SocketAddr {
        self.0.listen
    }

    /// Makes a token, which any number of machines can present to this node until it expires.
    ///
    /// Another site is invited to the grid that is named, or else to the only one.
    pub fn invite(&self, role: Role, grid: Option<&str>, valid_for: Duration) -> Result<Token, String> {
        let own = self.credentials();
        let target = match (role, grid) {
            _ if own.rental().is_some() => return Err("a rented node cannot invite; ask another".into()),
            (_, Some(_)) if role.is_machine() => {
                return Err("a machine gets all of this node's grids; `--grid` goes with `--new-site`".into());
            }
            (_, None) if role.is_machine() && own.is_in_a_grid() => own.site().0,
            _ => match own.grid(grid)? {
                pass if pass.may_invite_sites() => pass.grid().0,
                _ => {
                    let remedy = "ask the founding site, or one invited with `--may-invite`";
                    return Err(format!("this site may not invite others; {remedy}"));
                }
            },
        };
        let is_shared = |relay: &Member| role.is_machine() || relay.grids.iter().any(|id| id.0 == target);
        let addresses =
            self.0.book.lock().own_addresses(|book, relay| book.member(relay).is_some_and(is_shared));
        Ok(Token::new(&own, addresses, role, target, valid_for))
    }

    /// The members ever met, to save for the next start.
    pub fn contacts(&self) -> Vec<Contact> {
        self.0.book.lock().met()
    }

    /// Waits for the contacts or the credentials to change. It gives false once the swarm has stopped.
    pub async fn changed(&self) -> bool {
        self.0.stop.run_until_cancelled(self.0.changed.notified()).await.is_some()
    }

    /// What a node said of itself when it last proved its membership.
    pub fn member(&self, node: NodeId) -> Option<Member> {
        self.0.member(node)
    }

    /// Asks around, and tells of each other live member as it answers.
    pub async fn census(&self, found: impl FnMut(Member)) {
        self.0.stop.run_until_cancelled(self.0.census(found)).await;
    }

    /// Queues a message for a member. Messages arrive in order, but are lost when the member cannot
    /// be reached or does not keep up, so the sender must be able to repeat them.
    pub fn send(&self, node: NodeId, message: Vec<u8>) {
        if self.0.channel(node).queue.try_send(message).is_err() {
            tracing::debug!(?node, "dropped a message");
        }
    }

    /// Drops the connections to a member, so that the next message dials it anew. An end that only
    /// listens does not notice when either has changed its address.
    pub fn redial(&self, node: NodeId) {
        key::peer_id(node).inspect(|&peer| _ = self.0.commands.try_send(Command::Disconnect(peer)));
    }

    /// Opens a stream to a member, apart from its channel.
    pub async fn open(&self, node: NodeId) -> io::Result<(Member, Stream)> {
        self.0.open(node, streams::DATA).await
    }

    /// Opens a stream to a member, on which to ask what a task has printed.
    pub async fn open_for_logs(&self, node: NodeId) -> io::Result<Stream> {
        Ok(self.0.open(node, streams::LOGS).await?.1)
    }

    /// Opens a stream to a node of this site.
    pub async fn open_in_site(&self, node: NodeId) -> io::Result<Stream> {
        match self.0.open(node, streams::SITE).await? {
            (member, stream) if member.site == self.credentials().site() => Ok(stream),
            _ => Err(io::Error::other("it is of another site")),
        }
    }

    /// Announces this node under a key, and waits until the nodes nearest to that have been told.
    pub async fn provide(&self, key: Digest) {
        self.attached().await;
        self.0.ask_swarm(|reply| Command::Provide(key, reply)).await;
    }

    /// Stops announcing this node under a key. What others remember expires in an hour.
    pub async fn withdraw(&self, key: Digest) {
        self.0.command(Command::Withdraw(key)).await;
    }

    /// The nodes that announced themselves under a key, as they are found and possibly repeated.
    pub async fn providers(&self, key: Digest) -> mpsc::Receiver<NodeId> {
        self.attached().await;
        let (found, providers) = mpsc::channel(1024);
        self.0.command(Command::Providers(key, found)).await;
        providers
    }
}

impl Shared {
    pub(crate) fn id(&self) -> NodeId {
        self.id
    }

    pub(crate) fn credentials(&self) -> Arc<Credentials> {
        self.credentials.read().clone()
    }

    pub(crate) fn change_credentials<T>(&self, change: impl FnOnce(&mut Credentials) -> T) -> T {
        change(Arc::make_mut(&mut self.credentials.write()))
    }

    pub(crate) fn enter(&self, pass: &Pass) -> Result<(), String> {
        let mut credentials = self.credentials.write();
        if !credentials.is_in(pass.grid()) {
            Arc::make_mut(&mut credentials).enter(pass.clone())?;
            tracing::info!(grid = pass.grid_name(), "entered a grid");
            self.changed.notify_one();
            self.news_for_members.notify_one();
        }
        Ok(())
    }

    pub(crate) fn member(&self, node: NodeId) -> Option<Member> {
        self.book.lock().member(node).cloned()
    }

    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    pub(crate) async fn command(&self, command: Command) {
        // Once the swarm has stopped, whoever waits for a reply sees it dropped.
        _ = self.commands.send(command).await;
    }

    pub(crate) async fn ask_swarm<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<T>) -> Command,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.command(command(reply)).await;
        answer.await.ok()
    }

    pub(crate) async fn locate(&self, node: NodeId) {
        if let Some(peer) = key::peer_id(node) {
            self.ask_swarm(|reply| Command::Locate(peer, reply)).await;
        }
    }

    pub(crate) async fn open(
        self: &Arc<Self>,
        node: NodeId,
        protocol: StreamProtocol,
    ) -> io::Result<(Member, Stream)> {
        let member = self.channel(node).member().await?;
        // It may have entered a grid since the channel was opened.
        let member = self.member(node).unwrap_or(member);
        // The channel may not yet have noticed that a relay ended its circuit.
        let peer = self.connect(node).await?;
        Ok((member, streams::open(&self.control, peer, protocol).await?))
    }

    fn accept<F>(
        self: &Arc<Self>,
        protocol: StreamProtocol,
        members_only: bool,
        serve: fn(Arc<Self>, NodeId, Stream) -> F,
    ) where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let mut incoming = self.control.clone().accept(protocol).expect("each protocol is accepted once");
        let shared = self.clone();
        self.spawn(async move {
            while let Some((peer, stream)) = incoming.next().await {
                let node = key::node_id(peer).filter(|&node| !members_only || shared.member(node).is_some());
                let (Some(node), server) = (node, shared.clone()) else { continue };
                shared.spawn(async move {
                    server.pace(node).await;
                    if let Err(error) =
                        async { serve(server, node, streams::acknowledge(stream).await?).await }.await
                    {
                        tracing::debug!(?node, %error, "refused or lost a stream");
                    }
                });
            }
        });
    }
}

async fn deliver(
    to: &mpsc::Sender<(Member, Stream)>,
    from: Option<Member>,
    stream: Stream,
) -> io::Result<()> {
    let member = from.ok_or_else(|| io::Error::other("it may not open such a stream"))?;
    to.send((member, stream)).await.map_err(|_| io::Error::other("the node is stopping"))
}
