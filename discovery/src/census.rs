//! Finding the live members, on demand: each one asked names its Kademlia neighbours, as far as
//! the asker shares a site or a grid with them.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use troc_model::NodeId;

use crate::book::{Book, Contact, Member};
use crate::handle::Shared;
use crate::streams::{self, Stream};
use crate::swarm::Command;

const ANSWER_TIME: Duration = Duration::from_secs(3);
/// For a node that missed the last census. If it is back, it has announced itself anyway.
const SILENT_ANSWER_TIME: Duration = Duration::from_millis(300);
const AT_ONCE: usize = 64;
const MAX_NEIGHBOURS: usize = 512;
const MAX_ASKED: usize = 20_000;

impl Shared {
    pub(crate) async fn census(self: &Arc<Self>, mut found: impl FnMut(Member)) {
        let mut waiting: Vec<NodeId> = self.book.lock().met().into_iter().map(|contact| contact.id).collect();
        let mut seen: HashSet<NodeId> = waiting.iter().copied().chain([self.id()]).collect();
        let mut asking = FuturesUnordered::new();
        loop {
            let room = AT_ONCE - asking.len();
            asking.extend(waiting.drain(waiting.len().saturating_sub(room)..).map(|node| self.ask(node)));
            let Some(answer) = asking.next().await else { return };
            let Ok((member, neighbours)) = answer else { continue };
            found(member);
            for contact in
                neighbours.into_iter().take(MAX_NEIGHBOURS).filter(|contact| contact.id != self.id())
            {
                if seen.len() < MAX_ASKED && seen.insert(contact.id) {
                    waiting.push(contact.id);
                }
                self.book.lock().hint(contact);
            }
        }
    }

    async fn ask(self: &Arc<Self>, node: NodeId) -> io::Result<(Member, Vec<Contact>)> {
        let was_silent = self.book.lock().page(node).silent;
        let answer = streams::within(if was_silent { SILENT_ANSWER_TIME } else { ANSWER_TIME }, async {
            let (member, mut stream) = self.open(node, streams::CENSUS).await?;
            Ok((member, streams::receive(&mut stream).await?))
        });
        let answer =
            answer.await.inspect_err(|error| tracing::debug!(?node, %error, "no answer to a census"));
        let mut book = self.book.lock();
        let page = book.page(node);
        page.silent = answer.is_err();
        // Rented nodes come and go without end.
        if page.member.as_ref().is_some_and(|member| member.rental.is_some()) {
            page.met = !(was_silent && page.silent);
        }
        answer
    }

    pub(crate) async fn neighbours(&self, may_name: impl Fn(&Book, NodeId) -> bool) -> Vec<Contact> {
        let nodes = self.ask_swarm(Command::Neighbours).await.unwrap_or_default();
        let book = self.book.lock();
        let named = nodes.into_iter().filter(|&node| may_name(&book, node));
        named.take(MAX_NEIGHBOURS).map(|node| book.contact_for(node, &may_name)).collect()
    }

    pub(crate) async fn answer_census(self: Arc<Self>, asker: NodeId, mut stream: Stream) -> io::Result<()> {
        let neighbours = self.neighbours(|book, node| book.may_hear_of(asker, node)).await;
        streams::send(&mut stream, &neighbours).await?;
        tokio::io::AsyncWriteExt::shutdown(&mut stream).await
    }

    /// Greets the members again whenever this node has entered a grid or has a new ban. Those of
    /// that grid then know it, and those of this site take over both.
    pub(crate) async fn spread_news(self: Arc<Self>) {
        loop {
            self.news_for_members.notified().await;
            let members = self.book.lock().members();
            let greet = |node| {
                let greeting = self.greet(node);
                async { _ = greeting.await }
            };
            futures::stream::iter(members).for_each_concurrent(AT_ONCE, greet).await;
            self.locate(self.id()).await;
        }
    }

    /// Keeps this node attached: it redials the members that it knew for ever, so that no member is
    /// special, and then lets Kademlia introduce it to those nearest to it.
    pub(crate) async fn stay_attached(self: Arc<Self>) {
        const SAMPLE: usize = 32;
        const ATTACHED_PAUSE: Duration = Duration::from_secs(300);
        const LONGEST_PAUSE: Duration = Duration::from_secs(10);
        let mut pause = Duration::from_millis(250);
        loop {
            let mut contacts = self.book.lock().met();
            fastrand::shuffle(&mut contacts);
            let mut greetings: FuturesUnordered<_> =
                contacts.iter().take(SAMPLE).map(|contact| self.channel(contact.id).member()).collect();
            let mut attached = false;
            while !attached && let Some(greeting) = greetings.next().await {
                attached = greeting.is_ok();
            }
            if attached {
                self.locate(self.id()).await;
            }
            self.first_attempt.cancel();
            tokio::time::sleep(if attached || contacts.is_empty() { ATTACHED_PAUSE } else { pause }).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}
