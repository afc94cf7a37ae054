//! One attempt at a download by HTTP or HTTPS. It resumes with `Range` and `If-Range`, as in RFC 9110.

use std::error::Error;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use futures::TryStreamExt;
use reqwest::header::{self, HeaderName};
use reqwest::{Client, ClientBuilder, NoProxy, Proxy, Response, StatusCode};
use tokio_util::io::StreamReader;
use url::Url;

use super::attempt::{Fault, PartialFile, Version};
use crate::meter::unless_stalled;

const NO_CERTIFICATES: &str =
    "this machine has no CA certificates; install ca-certificates, or start the node with SSL_CERT_FILE set";

/// The proxies for HTTP and HTTPS, in the form of the variables `http_proxy`, `https_proxy` and `no_proxy`.
#[derive(Clone, Default)]
pub struct Proxies {
    /// The proxy for `http://` addresses.
    pub http: Option<String>,
    /// The proxy for `https://` addresses.
    pub https: Option<String>,
    /// The hosts that are reached without a proxy, with commas between them.
    pub no_proxy: Option<String>,
}

pub(super) async fn fetch(
    url: &Url,
    file: &mut PartialFile<impl Write>,
    patience: Duration,
    proxies: Option<&Proxies>,
) -> Result<(), Fault> {
    // Loading the machine's CA certificates fails if it has none, but plain HTTP needs none.
    let (client, has_certificates) = match client_builder(proxies)?.build() {
        Ok(client) => (client, true),
        Err(_) => {
            let built = client_builder(proxies)?.tls_certs_only([]).build();
            (built.map_err(|error| Fault::Lasting(describe(error)))?, false)
        }
    };
    let mut request = client.get(url.clone());
    if file.is_begun()
        && let Some(Version::Tag(version) | Version::Modified(version)) = &file.version
    {
        request = request.header(header::RANGE, format!("bytes={}-", file.received));
        request = request.header(header::IF_RANGE, version);
    }
    let sent = unless_stalled(patience, async { Ok(request.send().await) }).await?;
    let response = sent.map_err(|error| request_fault(error, has_certificates))?;
    accept_answer(&response, file)?;
    // hyper fails a body that ends before its announced length or last chunk.
    file.append(StreamReader::new(response.bytes_stream().map_err(describe)), patience).await?;
    file.check_size()
}

fn client_builder(proxies: Option<&Proxies>) -> Result<ClientBuilder, Fault> {
    let builder = Client::builder().user_agent(concat!("troc/", env!("CARGO_PKG_VERSION")));
    let Some(proxies) = proxies else { return Ok(builder) };
    let mut builder = builder.no_proxy();
    let exceptions = proxies.no_proxy.as_deref().unwrap_or_default();
    // reqwest matches `*` with names only, and not with IP addresses.
    if exceptions.trim() == "*" {
        return Ok(builder);
    }
    let http = proxies.http.as_deref().map(Proxy::http);
    let https = proxies.https.as_deref().map(Proxy::https);
    for (variable, proxy) in [("http_proxy", http), ("https_proxy", https)] {
        let Some(proxy) = proxy else { continue };
        // The value is not repeated, as it may hold a password.
        let proxy = proxy.map_err(|_| {
            Fault::Refused(format!(
                "{variable} or all_proxy is not an address like http://proxy.example:3128"
            ))
        })?;
        builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(exceptions)));
    }
    Ok(builder)
}

/// Checks that an answer's body is what the file lacks, and notes the size and version of a new file.
fn accept_answer(response: &Response, file: &mut PartialFile<impl Write>) -> Result<(), Fault> {
    let status = response.status();
    let is_whole_file = matches!(status, StatusCode::OK | StatusCode::NON_AUTHORITATIVE_INFORMATION);
    if file.is_begun() {
        if status == StatusCode::PARTIAL_CONTENT {
            file.size = Some(size_if_continued(response, file).ok_or(Fault::CannotResume)?);
            return Ok(());
        }
        if is_whole_file
            || matches!(status, StatusCode::RANGE_NOT_SATISFIABLE | StatusCode::PRECONDITION_FAILED)
        {
            return Err(Fault::CannotResume);
        }
    } else if is_whole_file {
        file.size = response.content_length();
        file.version = version(response);
        return Ok(());
    }
    // The body of any other answer, such as a redirection that leads nowhere, is not the file.
    let answer = format!("the server answered {status}");
    if status.is_server_error()
        || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
    {
        Err(Fault::Busy(io::Error::other(answer), retry_after(response).unwrap_or_default()))
    } else {
        Err(Fault::Refused(answer))
    }
}

/// Gives the whole file's size, if a partial answer is of the same version and starts where the file ends.
/// That is checked here too, because some servers heed `Range` and ignore `If-Range`.
fn size_if_continued(response: &Response, file: &PartialFile<impl Write>) -> Option<u64> {
    let (name, version) = match file.version.as_ref()? {
        Version::Tag(tag) => (header::ETAG, tag),
        Version::Modified(date) => (header::LAST_MODIFIED, date),
    };
    let is_same_version = text_of(response, name).is_none_or(|given| given == version.as_str());
    // It reads `bytes FIRST-LAST/SIZE`.
    let (range, size) = text_of(response, header::CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('/')?;
    let first: u64 = range.split_once('-')?.0.parse().ok()?;
    let size: u64 = size.parse().ok()?;
    let is_same_size = file.size.is_none_or(|known| known == size);
    (is_same_version && is_same_size && first == file.received).then_some(size)
}

/// Gives the version of an answer's file, unless other bytes could have the same version.
fn version(response: &Response) -> Option<Version> {
    if let Some(tag) = text_of(response, header::ETAG) {
        let is_weak = tag.starts_with("W/");
        return (!is_weak).then(|| Version::Tag(tag.into()));
    }
    let modified = text_of(response, header::LAST_MODIFIED)?;
    // A file that was changed in this very second may change again under the same date.
    let age = server_time(response).duration_since(httpdate::parse_http_date(modified).ok()?).ok()?;
    (age >= Duration::from_secs(1)).then(|| Version::Modified(modified.into()))
}

/// `Retry-After` holds either seconds or a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let text = text_of(response, header::RETRY_AFTER)?;
    match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(server_time(response)).ok(),
    }
}

fn server_time(response: &Response) -> SystemTime {
    let date = text_of(response, header::DATE).and_then(|date| httpdate::parse_http_date(date).ok());
    date.unwrap_or_else(SystemTime::now)
}

fn text_of(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn request_fault(error: reqwest::Error, has_certificates: bool) -> Fault {
    if error.is_redirect() || error.is_builder() {
        Fault::Refused(describe(error).to_string())
    } else if !is_caused_by_tls(&error) {
        Fault::Passing(describe(error))
    } else if has_certificates {
        Fault::Lasting(describe(error))
    } else {
        Fault::Lasting(io::Error::other(NO_CERTIFICATES))
    }
}

fn is_caused_by_tls(error: &(dyn Error + 'static)) -> bool {
    // The `source` of an `io::Error` skips the error that it wraps.
    let cause = match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|wrapped| wrapped as &(dyn Error + 'static)),
        None => error.source(),
    };
    error.is::<rustls::Error>() || cause.is_some_and(is_caused_by_tls)
}

/// Puts an error and its causes on one line, without the address, which may hold a password.
fn describe(error: reqwest::Error) -> io::Error {
    io::Error::other(format!("{:#}", anyhow::Error::from(error.without_url())))
}
