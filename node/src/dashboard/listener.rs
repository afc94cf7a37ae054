//! The loopback port and its connections.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::Body;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::Dashboard;
use super::gate::{Gate, Visit};
use crate::services::watchdog::Watchdog;

/// Further connections wait until one closes.
const MAX_CONNECTIONS: usize = 128;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// How long a connection may take to send the head of its first or next request.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn open(dashboard: &Arc<Dashboard>) -> Result<SocketAddr> {
    let port = dashboard.port;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.with_context(|| {
        format!("the dashboard cannot listen on 127.0.0.1:{port}; set dashboard.port to a free port, or to 0")
    })?;
    let address = listener.local_addr()?;
    tracing::info!(%address, "serving the dashboard");
    let accepting = accept(listener, Arc::new(Gate::new(dashboard)), dashboard.watchdog.clone());
    dashboard.watchdog.spawn_loop("accepting clients of the dashboard", accepting);
    Ok(address)
}

async fn accept(mut listener: TcpListener, gate: Arc<Gate>, watchdog: Watchdog) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        let serving = serve(stream, gate.clone());
        watchdog.spawn_connection("a request to the dashboard", async move {
            serving.await;
            drop(permit);
        });
    }
}

async fn serve(stream: TcpStream, gate: Arc<Gate>) {
    _ = stream.set_nodelay(true);
    let visit = Arc::new(Visit::default());
    let service = hyper::service::service_fn(move |request: hyper::Request<Incoming>| {
        let gate = gate.clone();
        let visit = visit.clone();
        async move { Ok::<_, Infallible>(gate.answer(&visit, request.map(Body::new)).await) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    _ = http.serve_connection(TokioIo::new(stream), service).await;
}
