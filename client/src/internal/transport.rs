//! How a client's requests reach the API.

use std::io::{self, Write};

use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::Response;
use hyper::body::{Body, Bytes};

use super::{Error, Result};

pub(super) type RequestBody = UnsyncBoxBody<Bytes, io::Error>;

/// A request to the API.
pub type Request = hyper::Request<RequestBody>;

/// Whether an interrupt may end a request before its answer has come.
#[derive(Clone, Copy, PartialEq)]
pub enum Interruptible {
    Yes,
    /// The caller must learn what came of the request, so an interrupt ends the next request instead.
    No,
}

/// Carries requests to one node, as one user. The node keeps the blobs that were uploaded through a
/// transport until the transport is dropped, and longer if a job or a publication uses them.
pub trait Transport: Send {
    /// Sends a request, and blocks until [`read_answer`] has copied the answer to `out`.
    fn exchange(&self, request: Request, interruptible: Interruptible, out: &mut dyn Write) -> Result<()>;
}

/// Copies the body of a successful answer to `out` as it arrives. Any other answer becomes an error.
pub async fn read_answer<B>(answer: Response<B>, out: &mut dyn Write) -> Result<()>
where
    B: Body<Data = Bytes> + Unpin,
{
    let status = answer.status();
    let mut body = answer.into_body();
    if !status.is_success() {
        let problem = body.collect().await.map_err(|_| Error::node_has_stopped())?;
        return Err(Error::from_answer(status, &problem.to_bytes()));
    }
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| Error::node_has_stopped())?;
        if let Some(bytes) = frame.data_ref() {
            out.write_all(bytes)?;
        }
    }
    Ok(())
}
