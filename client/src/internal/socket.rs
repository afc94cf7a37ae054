//! The transport over a node's Unix socket.

use std::cell::RefCell;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use futures::stream::{self, BoxStream, Stream, StreamExt};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::runtime::{Builder, Runtime};

use super::transport::RequestBody;
use super::{Error, Interruptible, Request, Result, Transport, read_answer};

/// One connection to a node's socket. It never reconnects, because uploads last only as long as their
/// connection. Requests run on the calling thread, which must not be inside an async runtime.
pub struct SocketTransport {
    sender: RefCell<SendRequest<RequestBody>>,
    interrupts: RefCell<BoxStream<'static, ()>>,
    runtime: Runtime,
}

impl SocketTransport {
    /// Connects to the socket at this path. In a node's home folder, the socket is `run/api.sock`.
    pub fn connect(socket: &Path) -> io::Result<Self> {
        let stream = UnixStream::connect(socket)?;
        stream.set_nonblocking(true)?;
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let sender = runtime.block_on(async {
            let stream = TokioIo::new(tokio::net::UnixStream::from_std(stream)?);
            let (sender, connection) = http1::handshake(stream).await.map_err(io::Error::other)?;
            tokio::spawn(connection);
            io::Result::Ok(sender)
        })?;
        Ok(Self {
            sender: RefCell::new(sender),
            interrupts: RefCell::new(stream::pending().boxed()),
            runtime,
        })
    }

    /// Makes each item of a stream end the current or the next request with [`Error::Interrupted`].
    /// `make_stream` is called inside the transport's runtime, so it can listen for a signal.
    pub fn interrupt_on<S>(&mut self, make_stream: impl FnOnce() -> io::Result<S>) -> io::Result<()>
    where
        S: Stream<Item = ()> + Send + 'static,
    {
        let _inside_runtime = self.runtime.enter();
        self.interrupts = RefCell::new(make_stream()?.fuse().boxed());
        Ok(())
    }
}

impl Transport for SocketTransport {
    fn exchange(&self, request: Request, interruptible: Interruptible, out: &mut dyn Write) -> Result<()> {
        let mut sender = self.sender.borrow_mut();
        let mut interrupts = self.interrupts.borrow_mut();
        let exchange = async {
            sender.ready().await.map_err(connection_error)?;
            let answer = sender.send_request(request).await.map_err(connection_error)?;
            read_answer(answer, out).await
        };
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                Some(()) = interrupts.next(), if interruptible == Interruptible::Yes => Err(Error::Interrupted),
                result = exchange => result,
            }
        })
    }
}

fn connection_error(error: hyper::Error) -> Error {
    match std::error::Error::source(&error) {
        // The request's own body failed, as when a file that is being uploaded cannot be read.
        Some(cause) if error.is_user() => Error::Io(io::Error::other(cause.to_string())),
        _ => Error::node_has_stopped(),
    }
}
