//! Pulls from a registry, as the OCI distribution specification and Docker's token protocol describe.

use std::collections::HashMap;
use std::io::{self, Cursor, Read};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url, header};
use serde::Deserialize;
use tokio::runtime::Runtime;
use troc_model::Digest;

use super::logins::{self, Login};
use super::manifest::{BlobSource, Manifest, parse_digest, read_document};
use super::reference::{DOCKER_HUB, Reference};

const DOCKER_HUB_HOST: &str = "registry-1.docker.io";
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// A download is given up once it has broken this often.
const MAX_BREAKS: u32 = 5;
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);

/// The registry could not be reached or is out of order. A later attempt may succeed.
#[derive(Debug, thiserror::Error)]
#[error("cannot reach {host}: {cause}")]
pub struct Unreachable {
    host: String,
    cause: String,
}

impl Unreachable {
    /// Whether an error is of this kind, also if it has passed through a reader.
    pub fn is_cause_of(error: &anyhow::Error) -> bool {
        let is_wrapped = |cause: &io::Error| cause.get_ref().is_some_and(|inner| inner.is::<Self>());
        error.chain().any(|cause| cause.is::<Self>() || cause.downcast_ref().is_some_and(is_wrapped))
    }
}

enum Authorization {
    Basic(String, String),
    Bearer(String),
}

#[derive(Deserialize)]
struct TokenAnswer {
    token: Option<String>,
    access_token: Option<String>,
}

/// One repository of a registry. The calls block.
pub(super) struct Registry {
    runtime: Runtime,
    client: Client,
    host: String,
    repository: String,
    /// The address that the repository's manifests and blobs are under.
    base: Url,
    authorization: Option<Authorization>,
}

impl Registry {
    /// A registry on this machine may speak plain HTTP, as with Docker. Any other must speak HTTPS.
    pub(super) fn open(reference: &Reference) -> Result<Self> {
        let host = if reference.registry == DOCKER_HUB { DOCKER_HUB_HOST } else { &reference.registry };
        let base = Url::parse(&format!("https://{host}/v2/{}/", reference.repository))?;
        let name = base.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local =
            name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
        let builder = || {
            let builder = Client::builder().user_agent(concat!("troc/", env!("CARGO_PKG_VERSION")));
            let builder = builder.connect_timeout(CONNECT_TIMEOUT).read_timeout(STALL_TIMEOUT);
            if is_local { builder.no_proxy() } else { builder }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        // Loading the machine's CA certificates fails if it has none, but plain HTTP needs none.
        let client = builder().build().or_else(|_| builder().tls_certs_only([]).build())?;
        let (host, repository) = (reference.registry.clone(), reference.repository.clone());
        let mut registry = Self { runtime, client, host, repository, base, authorization: None };
        if is_local && registry.send(registry.client.get(registry.base.join("/v2/")?)).is_err() {
            registry.base = Url::parse(&registry.base.as_str().replacen("https", "http", 1))?;
        }
        Ok(registry)
    }

    /// Gives the digest that a reference stands for now, and the manifest of its image for this machine.
    pub(super) fn find(&mut self, reference: &Reference) -> Result<(String, Manifest)> {
        let digest = reference.digest.as_deref();
        let name = digest.or(reference.tag.as_deref()).unwrap_or_default();
        let document = read_document(self.download(format!("manifests/{name}"))?, digest)?;
        Ok((format!("sha256:{}", Digest::of(&document)), Manifest::resolve(document, self)?))
    }

    fn send(&self, request: RequestBuilder) -> Result<Response> {
        let sent = self.runtime.block_on(async { request.send().await });
        sent.map_err(|error| self.unreachable(error))
    }

    fn unreachable(&self, error: reqwest::Error) -> anyhow::Error {
        Unreachable { host: self.host.clone(), cause: anyhow!(error).root_cause().to_string() }.into()
    }

    fn download(&mut self, path: String) -> Result<Download<'_>> {
        let response = self.get(&path, 0)?;
        Ok(Download { registry: self, path, response, chunk: Cursor::default(), received: 0, breaks: 0 })
    }

    /// Asks for a manifest or a blob from an offset on, and logs in if the registry wants that.
    fn get(&mut self, path: &str, offset: u64) -> Result<Response> {
        let mut response = self.send(self.request(path, offset)?)?;
        // A redirect may have led to another host, which must not get the login.
        if response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == self.base.origin() {
            let challenge =
                response.headers().get(header::WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
            self.authorization = Some(self.log_in(challenge.unwrap_or_default())?);
            response = self.send(self.request(path, offset)?)?;
        }
        self.check_status(response)
    }

    fn check_status(&self, response: Response) -> Result<Response> {
        let status = response.status();
        match status {
            _ if status.is_success() => Ok(response),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(self.refusal()),
            StatusCode::NOT_FOUND => bail!("{} has no such image or tag", self.host),
            _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                Err(Unreachable { host: self.host.clone(), cause: format!("it answers {status}") }.into())
            }
            _ => bail!("{} answers {status}", self.host),
        }
    }

    fn refusal(&self) -> anyhow::Error {
        let Self { host, repository, .. } = self;
        anyhow!(
            "{host} has no {repository}, or refuses access to it; if it is private, use `docker login {host}`"
        )
    }

    /// reqwest drops the authorization if a redirect leads to another host.
    fn request(&self, path: &str, offset: u64) -> Result<RequestBuilder> {
        let mut request =
            self.client.get(self.base.join(&format!("./{path}"))?).header(header::ACCEPT, MANIFEST_TYPES);
        if offset > 0 {
            request = request.header(header::RANGE, format!("bytes={offset}-"));
        }
        Ok(match &self.authorization {
            Some(Authorization::Basic(user, password)) => request.basic_auth(user, Some(password)),
            Some(Authorization::Bearer(token)) => request.bearer_auth(token),
            None => request,
        })
    }

    /// Answers a challenge like `Bearer realm="https://auth.example/token",service="registry.example"`.
    fn log_in(&self, challenge: &str) -> Result<Authorization> {
        let login = logins::find(&self.host)?;
        let (scheme, parameters) = challenge.split_once(' ').unwrap_or((challenge, ""));
        if !scheme.eq_ignore_ascii_case("bearer") {
            let Some(Login::Password { user, password }) = login else { return Err(self.refusal()) };
            return Ok(Authorization::Basic(user, password));
        }
        let pairs = parameters.split(',').filter_map(|pair| pair.split_once('='));
        let parameters: HashMap<&str, &str> =
            pairs.map(|(name, value)| (name.trim(), value.trim().trim_matches('"'))).collect();
        let realm = Url::parse(parameters.get("realm").unwrap_or(&""))
            .context("the registry names no place to log in")?;
        ensure!(
            realm.scheme() == "https" || self.base.scheme() == "http" && realm.host() == self.base.host(),
            "the registry asks for a login without HTTPS"
        );
        let mut with_query = realm.clone();
        with_query.query_pairs_mut().append_pair("scope", &format!("repository:{}:pull", self.repository));
        with_query
            .query_pairs_mut()
            .extend_pairs(parameters.get("service").map(|service| ("service", service)));
        let request = match login {
            None => self.client.get(with_query),
            Some(Login::Password { user, password }) => {
                self.client.get(with_query).basic_auth(user, Some(password))
            }
            Some(Login::IdentityToken(token)) => {
                let grant =
                    [("grant_type", "refresh_token"), ("client_id", "troc"), ("refresh_token", &token)];
                with_query.query_pairs_mut().extend_pairs(grant);
                let form = with_query.query().unwrap_or_default().to_owned();
                self.client
                    .post(realm)
                    .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
                    .body(form)
            }
        };
        let body = self.runtime.block_on(self.check_status(self.send(request)?)?.bytes())?;
        let answer: TokenAnswer =
            serde_json::from_slice(&body).context("cannot read the registry's token")?;
        answer.token.or(answer.access_token).map(Authorization::Bearer).ok_or_else(|| self.refusal())
    }
}

impl BlobSource for Registry {
    fn open_manifest(&mut self, digest: &str) -> Result<Box<dyn Read + '_>> {
        Ok(Box::new(self.download(format!("manifests/sha256:{}", parse_digest(digest)?))?))
    }

    fn open_blob(&mut self, digest: &str) -> Result<Box<dyn Read + '_>> {
        Ok(Box::new(self.download(format!("blobs/sha256:{}", parse_digest(digest)?))?))
    }
}

/// The body of an answer. If the connection breaks, the rest is asked for again.
struct Download<'a> {
    registry: &'a mut Registry,
    path: String,
    response: Response,
    chunk: Cursor<Vec<u8>>,
    received: u64,
    breaks: u32,
}

impl Download<'_> {
    fn next_chunk(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            match self.registry.runtime.block_on(self.response.chunk()) {
                Ok(chunk) => return Ok(chunk.map(Vec::from)),
                Err(error) => self.resume(self.registry.unreachable(error))?,
            }
        }
    }

    fn resume(&mut self, mut cause: anyhow::Error) -> Result<()> {
        while self.breaks < MAX_BREAKS && Unreachable::is_cause_of(&cause) {
            std::thread::sleep(FIRST_RETRY_DELAY * (1 << self.breaks));
            self.breaks += 1;
            match self.registry.get(&self.path, self.received) {
                Ok(response) if self.received == 0 || response.status() == StatusCode::PARTIAL_CONTENT => {
                    self.response = response;
                    return Ok(());
                }
                // The registry cannot send only the rest.
                Ok(_) => break,
                Err(error) => cause = error,
            }
        }
        Err(cause)
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.position() == self.chunk.get_ref().len() as u64 {
            let to_io = |error: anyhow::Error| {
                error.downcast::<Unreachable>().map_or_else(io::Error::other, io::Error::other)
            };
            let Some(chunk) = self.next_chunk().map_err(to_io)? else { return Ok(0) };
            self.received += chunk.len() as u64;
            self.chunk = Cursor::new(chunk);
        }
        self.chunk.read(buffer)
    }
}
