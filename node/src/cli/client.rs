//! A blocking client of the node's API. It keeps one connection, as uploads last only as long as that.

use std::cell::{Cell, RefCell};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, anyhow};
use axum::body::{Body, Bytes};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Method, Request, header};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use troc_cache::Source;
use troc_model::{BlobRef, JobId};

use crate::api::{Limit, Problem};
use crate::failure::{Failure, unreachable};
use crate::home::Home;

const CHUNK_BYTES: u64 = 256 << 10;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Whether Ctrl-C has ended a request. That error may have been wrapped in others since.
pub(super) fn was_interrupted() -> bool {
    INTERRUPTED.load(Relaxed)
}

pub(super) struct Client {
    sender: RefCell<SendRequest<Body>>,
    interrupts: RefCell<Signal>,
    runtime: Runtime,
    job: Cell<Option<JobId>>,
    /// Its node is a system service, whose home folder is not this user's.
    pub(super) is_shared: bool,
}

fn lost(error: hyper::Error) -> anyhow::Error {
    // An upload fails this way when its file cannot be read.
    match std::error::Error::source(&error) {
        Some(cause) if error.is_user() => anyhow!("{cause}"),
        _ => unreachable("the node has stopped; its jobs go on when it starts again"),
    }
}

impl Client {
    /// Gives `None` if no node is running. From here on, Ctrl-C ends requests rather than the process.
    pub(super) fn connect(home: &Home) -> Result<Option<Self>> {
        let stream = match home.with_socket(|path| UnixStream::connect(path)) {
            Ok(stream) => stream,
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) =>
            {
                return Ok(None);
            }
            Err(error) => {
                return Err(unreachable(format!("cannot reach {}: {error}", home.socket().display())));
            }
        };
        Self::over(stream, false).map(Some)
    }

    /// Gives `None` if no system service answers there, or if this user is not of its group.
    pub(super) fn connect_shared(socket: &Path) -> Result<Option<Self>> {
        UnixStream::connect(socket).ok().map(|stream| Self::over(stream, true)).transpose()
    }

    fn over(stream: UnixStream, is_shared: bool) -> Result<Self> {
        stream.set_nonblocking(true)?;
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (sender, interrupts) = runtime.block_on(async {
            let (sender, connection) =
                http1::handshake(TokioIo::new(tokio::net::UnixStream::from_std(stream)?)).await?;
            tokio::spawn(connection);
            anyhow::Ok((sender, signal(SignalKind::interrupt())?))
        })?;
        Ok(Self {
            sender: sender.into(),
            interrupts: interrupts.into(),
            runtime,
            job: Cell::default(),
            is_shared,
        })
    }

    /// From here on, blobs come from the owner of this job, which may be another node.
    pub(super) fn read_blobs_of(&self, job: JobId) {
        self.job.set(Some(job));
    }

    pub(super) fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::GET, path, Body::empty())
    }

    /// Every page of a list. `key` gives what the next page comes after.
    pub(super) fn get_all<T: DeserializeOwned>(
        &self,
        path: &str,
        key: impl Fn(&T) -> String,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        loop {
            let after = all.last().map(|last| format!("&after={}", key(last))).unwrap_or_default();
            let page: Vec<T> = self.get(&format!("{path}?limit={}{after}", Limit::MOST))?;
            let is_last = page.len() < Limit::MOST as usize;
            all.extend(page);
            if is_last {
                return Ok(all);
            }
        }
    }

    pub(super) fn delete<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::DELETE, path, Body::empty())
    }

    pub(super) fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        Ok(serde_json::from_slice(&self.post_for_bytes(path, body)?)?)
    }

    pub(super) fn post_for_bytes(&self, path: &str, body: &impl Serialize) -> Result<Bytes> {
        let answer = self.send(Method::POST, path, serde_json::to_vec(body)?.into());
        self.interruptibly(async { whole(answer.await?).await })
    }

    /// Puts off Ctrl-C until the next request, so that the caller learns what came of this one.
    pub(super) fn post_to_the_end<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        let answer = self.send(Method::POST, path, serde_json::to_vec(body)?.into());
        Ok(serde_json::from_slice(&self.runtime.block_on(async { whole(answer.await?).await })?)?)
    }

    /// Stores a blob, which lasts as long as this client unless something is made of it.
    pub(super) fn upload(&self, mut source: impl Read + Send + 'static) -> Result<BlobRef> {
        let chunks = std::iter::from_fn(move || {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
            let read = source.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk);
            read.map(|length| (length > 0).then_some(chunk)).transpose()
        });
        self.call(Method::POST, "/blobs", Body::from_stream(futures::stream::iter(chunks)))
    }

    pub(super) fn download(&self, path: &str, out: &mut impl Write) -> Result<()> {
        self.interruptibly(async {
            let mut body = self.send(Method::GET, path, Body::empty()).await?;
            while let Some(frame) = body.frame().await {
                out.write_all(&frame.map_err(lost)?.into_data().unwrap_or_default())?;
            }
            Ok(())
        })
    }

    fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Body) -> Result<T> {
        let bytes = self.interruptibly(async { whole(self.send(method, path, body).await?).await })?;
        Ok(serde_json::from_slice(&bytes)?)
    }

    async fn send(&self, method: Method, path: &str, body: Body) -> Result<Incoming> {
        let request = Request::builder().method(method).uri(format!("/v1{path}"));
        let request = request.header(header::HOST, "troc").header(header::CONTENT_TYPE, "application/json");
        std::future::poll_fn(|context| self.sender.borrow_mut().poll_ready(context)).await.map_err(lost)?;
        let response = self.sender.borrow_mut().send_request(request.body(body)?);
        let response = response.await.map_err(lost)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        Err(Problem::read(status, &whole(response.into_body()).await?))
    }

    fn interruptibly<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut interrupts = self.interrupts.borrow_mut();
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = interrupts.recv() => {
                    INTERRUPTED.store(true, Relaxed);
                    Err(Failure::Interrupted.into())
                }
                result = work => result,
            }
        })
    }
}

async fn whole(body: Incoming) -> Result<Bytes> {
    Ok(body.collect().await.map_err(lost)?.to_bytes())
}

impl Source for Client {
    fn copy_to(&self, blob: BlobRef, out: &mut impl Write) -> io::Result<()> {
        let job = self.job.get().map(|job| format!("/jobs/{job}")).unwrap_or_default();
        let copied = self.download(&format!("{job}/blobs/{}", blob.digest), out);
        copied.map_err(|error| error.downcast().unwrap_or_else(io::Error::other))
    }
}
