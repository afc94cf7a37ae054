//! The client, and how it turns values into requests and answers into values.

use std::fmt::Display;
use std::io::{Read, Write};

use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::{Method, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::transport::RequestBody;
use super::{Error, Interruptible, Result, Transport};

const UPLOAD_CHUNK_BYTES: u64 = 256 << 10;

/// A blocking client of one node's API.
pub struct Client {
    transport: Box<dyn Transport>,
    /// Whether the node has the routes under `/v1/uploads`, once it has been asked.
    pub(super) has_upload_routes: std::sync::OnceLock<bool>,
}

impl Client {
    /// A client that sends every request through this transport.
    pub fn new(transport: impl Transport + 'static) -> Self {
        Self { transport: Box::new(transport), has_upload_routes: Default::default() }
    }

    pub(super) fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::GET, path, bytes_body(Vec::new()), Interruptible::Yes)
    }

    /// Copies the answer to `out` as it arrives.
    pub(super) fn get_into(&self, path: &str, out: &mut dyn Write) -> Result<()> {
        self.exchange(Method::GET, path, bytes_body(Vec::new()), Interruptible::Yes, out)
    }

    pub(super) fn delete<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::DELETE, path, bytes_body(Vec::new()), Interruptible::Yes)
    }

    pub(super) fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.call(Method::POST, path, json_body(body)?, Interruptible::Yes)
    }

    pub(super) fn post_uninterrupted<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        self.call(Method::POST, path, json_body(body)?, Interruptible::No)
    }

    /// Copies the answer to `out` as it arrives.
    pub(super) fn post_into(&self, path: &str, body: &impl Serialize, out: &mut dyn Write) -> Result<()> {
        self.exchange(Method::POST, path, json_body(body)?, Interruptible::Yes, out)
    }

    pub(super) fn post_bytes<T: DeserializeOwned>(&self, path: &str, bytes: Vec<u8>) -> Result<T> {
        self.call(Method::POST, path, bytes_body(bytes), Interruptible::Yes)
    }

    /// Sends all that `source` gives as the request's body, one chunk at a time.
    pub(super) fn post_stream<T: DeserializeOwned>(
        &self,
        path: &str,
        mut source: impl Read + Send + 'static,
    ) -> Result<T> {
        let frames = std::iter::from_fn(move || {
            let mut chunk = Vec::with_capacity(UPLOAD_CHUNK_BYTES as usize);
            match source.by_ref().take(UPLOAD_CHUNK_BYTES).read_to_end(&mut chunk) {
                Ok(0) => None,
                Ok(_) => Some(Ok(Frame::data(Bytes::from(chunk)))),
                Err(error) => Some(Err(error)),
            }
        });
        let body = StreamBody::new(futures::stream::iter(frames)).boxed_unsync();
        self.call(Method::POST, path, body, Interruptible::Yes)
    }

    fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: RequestBody,
        interruptible: Interruptible,
    ) -> Result<T> {
        let mut answer = Vec::new();
        self.exchange(method, path, body, interruptible, &mut answer)?;
        serde_json::from_slice(&answer).map_err(|error| {
            let remedy = "if the node runs another version of troc, restart it with this one";
            Error::Node(format!("cannot read the node's answer to {path}: {error}; {remedy}"))
        })
    }

    fn exchange(
        &self,
        method: Method,
        path: &str,
        body: RequestBody,
        interruptible: Interruptible,
        out: &mut dyn Write,
    ) -> Result<()> {
        let request = hyper::Request::builder()
            .method(method)
            .uri(path)
            .header(header::HOST, "troc")
            .header(header::CONTENT_TYPE, "application/json")
            .body(body)
            .map_err(Error::refused)?;
        self.transport.exchange(request, interruptible, out)
    }
}

fn bytes_body(bytes: Vec<u8>) -> RequestBody {
    Full::new(Bytes::from(bytes)).map_err(|never| match never {}).boxed_unsync()
}

fn json_body(value: &impl Serialize) -> Result<RequestBody> {
    Ok(bytes_body(serde_json::to_vec(value).map_err(Error::refused)?))
}

/// Encodes a name as one segment of a path, or as a value in a query.
pub(super) fn url_encode(name: impl Display) -> String {
    utf8_percent_encode(&name.to_string(), NON_ALPHANUMERIC).to_string()
}

/// Encodes a struct as a query, with its leading `?`. Fields that are `None` are left out.
pub(super) fn query_string(query: &impl Serialize) -> Result<String> {
    let fields = serde_json::to_value(query).map_err(Error::refused)?;
    let mut pairs = Vec::new();
    for (name, value) in fields.as_object().into_iter().flatten() {
        match value {
            Value::Null => {}
            Value::String(text) => pairs.push(format!("{name}={}", url_encode(text))),
            other => pairs.push(format!("{name}={other}")),
        }
    }
    Ok(format!("?{}", pairs.join("&")))
}
