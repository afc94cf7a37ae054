//! Downloads from HTTP servers that are busy, break off, or change their files.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use troc_model::RemoteUrl;
use troc_transfer::internal::{self, DownloadError, DownloadOptions, Proxies};

use crate::grid::LOOPBACK;
use crate::node::in_time;

const OLD: &str = "0123456789";
const NEW: &str = "abcdefghij";
const LAST_YEAR: &str = "Last-Modified: Sun, 06 Nov 1994 08:49:37 GMT";

pub(crate) async fn download(url: &str, proxies: Proxies) -> Result<Vec<u8>, DownloadError> {
    let url = RemoteUrl::parse(url.as_bytes()).unwrap();
    let options = DownloadOptions {
        patience: Duration::from_secs(30),
        first_pause: Duration::from_millis(1),
        proxies: Some(proxies),
    };
    in_time(internal::download(&url, || Ok(Vec::new()), &options)).await
}

struct Server {
    address: String,
    /// The head of each request so far, in lower case.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// Answers each request with what `answer` makes of its number, from 0, and its head.
    async fn start(mut answer: impl FnMut(usize, &str) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
        let server = Self { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = server.requests.clone();
        tokio::spawn(async move {
            for number in 0.. {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                let mut head = String::new();
                while stream.read_line(&mut head).await.unwrap() > 2 {}
                let head = head.to_lowercase();
                requests.lock().push(head.clone());
                _ = stream.write_all(answer(number, &head).as_bytes()).await;
            }
        });
        server
    }

    /// Gives these answers in turn, and then repeats the last.
    async fn with_answers(answers: Vec<String>) -> Self {
        Self::start(move |number, _| answers[number.min(answers.len() - 1)].clone()).await
    }

    fn url(&self) -> String {
        format!("http://{}/file", self.address)
    }

    async fn download(&self) -> Result<String, DownloadError> {
        Ok(String::from_utf8(download(&self.url(), Proxies::default()).await?).unwrap())
    }

    fn request_count(&self) -> usize {
        self.requests.lock().len()
    }
}

/// An answer that announces `length` bytes, whatever its body has.
fn answer(status: &str, header: &str, length: usize, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\n{header}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}")
}

fn whole(version: &str, body: &str) -> String {
    answer("200 OK", version, body.len(), body)
}

fn cut_near_the_end(version: &str) -> String {
    answer("200 OK", version, OLD.len(), &OLD[..9])
}

fn partial(version: &str, range: &str, body: &str) -> String {
    answer("206 Partial Content", &format!("{version}\r\nContent-Range: bytes {range}"), body.len(), body)
}

fn refusal(status: &str, header: &str) -> String {
    answer(status, header, 2, "no")
}

#[tokio::test]
async fn a_cut_download_resumes_under_its_tag_or_date() {
    for version in ["ETag: \"1\"", LAST_YEAR] {
        let busy = refusal("502 Bad Gateway", "Server: proxy");
        let server =
            Server::with_answers(vec![cut_near_the_end(version), busy, partial(version, "9-9/10", "9")])
                .await;
        assert_eq!(server.download().await.unwrap(), OLD);
        let condition = format!("if-range: {}", version.split_once(' ').unwrap().1.to_lowercase());
        let last = server.requests.lock()[2].clone();
        assert!(last.contains("range: bytes=9-\r") && last.contains(&condition), "{last}");
    }
}

#[tokio::test]
async fn an_answer_that_does_not_continue_the_same_file_is_never_spliced_on() {
    let (first, second) = ("ETag: \"1\"", "ETag: \"2\"");
    let answers_to_the_range = [
        whole(second, NEW),
        whole(first, NEW),
        partial(second, "9-9/10", "j"),
        partial(first, "9-10/11", "jk"),
        partial(first, "0-9/10", NEW),
        partial(first, "9-9/*", "j"),
        refusal("416 Range Not Satisfiable", second),
    ];
    for to_the_range in answers_to_the_range {
        let server =
            Server::with_answers(vec![cut_near_the_end(first), to_the_range.clone(), whole(second, NEW)])
                .await;
        assert_eq!(server.download().await.unwrap(), NEW, "{to_the_range}");
    }
}

#[tokio::test]
async fn a_file_without_a_sure_version_starts_over() {
    let just_changed = format!("{LAST_YEAR}\r\n{}", LAST_YEAR.replace("Last-Modified", "Date"));
    for version in ["Server: plain", "ETag: W/\"1\"", &just_changed] {
        let server = Server::with_answers(vec![cut_near_the_end(version), whole(version, NEW)]).await;
        assert_eq!(server.download().await.unwrap(), NEW);
        assert!(!server.requests.lock().concat().contains("range"), "{version}");
    }
}

#[tokio::test]
async fn whatever_is_cut_or_changed_the_result_is_one_whole_version() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let heeds_if_range = rng.bool();
        let mut current = OLD;
        let server = Server::start(move |number, head| {
            let is_flaky = number < 4;
            if is_flaky && rng.bool() {
                current = if current == OLD { NEW } else { OLD };
            }
            let version = format!("ETag: \"{current}\"");
            let range =
                head.split_once("range: bytes=").filter(|_| !heeds_if_range || head.contains(current));
            let mut answer = match range.map(|(_, rest)| rest.split('-').next().unwrap().parse().unwrap()) {
                Some(first) => {
                    let end = if is_flaky { rng.usize(first + 1..=10) } else { 10 };
                    partial(&version, &format!("{first}-{}/10", end - 1), &current[first..end])
                }
                None => whole(&version, current),
            };
            if is_flaky {
                answer.truncate(answer.len() - rng.usize(0..12));
            }
            answer
        });
        let file = server.await.download().await.unwrap();
        assert!(file == OLD || file == NEW, "seed {seed}: {file}");
    }
}

#[tokio::test]
async fn a_busy_server_is_left_alone_for_as_long_as_it_asks() {
    let by_date = "Date: Sun, 06 Nov 1994 08:49:37 GMT\r\nRetry-After: Sun, 06 Nov 1994 08:49:38 GMT";
    let answers = vec![
        refusal("503 Service Unavailable", "Retry-After: 1"),
        refusal("429 Too Many Requests", by_date),
        whole(LAST_YEAR, OLD),
    ];
    let started = Instant::now();
    assert_eq!(Server::with_answers(answers).await.download().await.unwrap(), OLD);
    assert!(started.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn attempts_are_bounded_and_only_a_wrong_request_counts_as_refused() {
    let cases = [
        (refusal("503 Service Unavailable", "Retry-After: soon"), 5, false, "gave up after 5 attempts"),
        (refusal("503 Service Unavailable", "Retry-After: 86400"), 1, false, "left alone for 1d"),
        (cut_near_the_end("Server: plain"), 6, false, "body"),
        (String::new(), 5, false, "gave up"),
        (refusal("404 Not Found", "Retry-After: 1"), 1, true, "404"),
        (partial(LAST_YEAR, "0-4/10", "01234"), 1, true, "206"),
    ];
    for (answer, requests, is_refused, cause) in cases {
        let server = Server::with_answers(vec![answer]).await;
        let error = server.download().await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(
            (server.request_count(), matches!(error, DownloadError::Refused(_))),
            (requests, is_refused)
        );
    }
}

#[tokio::test]
async fn a_download_goes_on_while_each_attempt_gets_further() {
    let mut answers = vec![answer("200 OK", LAST_YEAR, 10, "0")];
    answers.extend((1..10).map(|n| partial(LAST_YEAR, &format!("{n}-{n}/10"), &n.to_string())));
    assert_eq!(Server::with_answers(answers).await.download().await.unwrap(), OLD);
}

#[tokio::test]
async fn a_proxy_is_used_for_its_scheme_unless_the_host_is_excepted() {
    let origin = Server::with_answers(vec![whole(LAST_YEAR, OLD)]).await;
    let proxy = Server::with_answers(vec![whole(LAST_YEAR, NEW)]).await;
    let url = origin.url();
    let through = |address: &str, no_proxy: &str| Proxies {
        http: Some(address.into()),
        https: None,
        no_proxy: Some(no_proxy.into()),
    };
    let with_login = format!("http://ann:hunter2@{}", proxy.address);
    let cases = [
        (through(&with_login, "localhost"), NEW),
        (through(&proxy.address, ""), NEW),
        (through(&proxy.address, "localhost, 127.0.0.1"), OLD),
        (through(&proxy.address, "*"), OLD),
        (Proxies { https: Some(proxy.address.clone()), ..Proxies::default() }, OLD),
    ];
    for (proxies, expected) in cases {
        assert_eq!(download(&url, proxies).await.unwrap(), expected.as_bytes());
    }
    assert!(proxy.requests.lock()[0].contains("proxy-authorization: basic"));
    let error = download(&url, through("http://ann:hunter2@[", "")).await.unwrap_err().to_string();
    assert!(error.contains("http_proxy") && !error.contains("hunter2"), "{error}");
}
