//! Who gets in, and to what. Other users of the machine can connect, and any web page can make its
//! browser send requests here.
//!
//! No request has any right by where it comes from. There is no cookie either, as a browser would
//! send that to every port of the machine.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::Request;
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use parking_lot::Mutex;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::connection::{ApiConnection, dispatch};
use super::refusal::Refusal;
use super::tokens::Purpose;
use super::{assets, routes};
use crate::caller::Caller;
use crate::daemon::Node;
use crate::server;

/// The page runs only its own files, talks only to this port, and cannot make markup of a string.
const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
/// All else may hold what a task wrote, so nothing in it may run.
const DATA_POLICY: &str = "default-src 'none'; frame-ancestors 'none'; sandbox";
const HEADERS: [(&str, &str); 6] = [
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

pub(super) struct Gate {
    node: Arc<Node>,
    api: Router,
    /// The page's own routes, and behind them the API.
    page: Router,
}

/// One connection. Once it has shown a token it counts as a client, and keeps its uploads and the node.
#[derive(Default)]
pub(super) struct Visit(Mutex<Option<(ApiConnection, TaskTrackerToken)>>);

impl Gate {
    pub(super) fn new(node: &Arc<Node>) -> Self {
        Self { node: node.clone(), api: server::router(node), page: routes::router(node) }
    }

    pub(super) async fn answer(&self, visit: &Visit, request: Request) -> Response {
        let (policy, mut response) = match (check_host(request.headers()), assets::find(&request)) {
            (Err(refusal), _) => (DATA_POLICY, refusal.into_response()),
            (Ok(_), Some(asset)) => (PAGE_POLICY, asset),
            (Ok(host), None) => (DATA_POLICY, self.admit(visit, &host, request).await.into_response()),
        };
        for (name, value) in HEADERS.into_iter().chain([("content-security-policy", policy)]) {
            response.headers_mut().insert(HeaderName::from_static(name), HeaderValue::from_static(value));
        }
        response
    }

    async fn admit(
        &self,
        visit: &Visit,
        host: &Authority,
        mut request: Request,
    ) -> Result<Response, Refusal> {
        check_origin(request.headers(), host)?;
        let (tokens, path) = (&self.node.dashboard.tokens, request.uri().path());
        let ticket = path.strip_prefix("/downloads/");
        let grant = ticket.or_else(|| bearer(request.headers()));
        let Some((caller, purpose)) = grant.and_then(|token| tokens.lock().present(token, Instant::now()))
        else {
            let remedy =
                "`troc dashboard` prints an address for a browser, and with --token one for programs";
            return Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                format!("this needs a valid token; {remedy}"),
            ));
        };
        let client = self.client(visit, caller.clone());
        match (purpose, ticket) {
            (Purpose::Program, None) => Ok(client.send(request).await),
            (Purpose::SignIn, None) if request.method() == Method::POST && path == "/sessions" => {
                Ok(Json(tokens.lock().issue(caller, Purpose::Session, Instant::now())?).into_response())
            }
            (Purpose::Session, None) if routes::is_for_page(request.method(), path) => {
                request.extensions_mut().insert(client);
                Ok(dispatch(&self.page, request).await)
            }
            (Purpose::Download(target), Some(_)) if request.method() == Method::GET => {
                *request.uri_mut() = target;
                request.extensions_mut().insert(client);
                let saved = [
                    (header::CONTENT_TYPE, "application/octet-stream"),
                    (header::CONTENT_DISPOSITION, "attachment"),
                ];
                Ok((saved, dispatch(&self.page, request).await).into_response())
            }
            _ => Err(Refusal::new(StatusCode::FORBIDDEN, "this token is not for this route")),
        }
    }

    fn client(&self, visit: &Visit, caller: Caller) -> ApiConnection {
        let mut visitor = visit.0.lock();
        match &*visitor {
            Some((client, _)) if client.caller == caller => client.clone(),
            _ => visitor
                .insert((ApiConnection::new(self.api.clone(), caller), self.node.clients.token()))
                .0
                .clone(),
        }
    }
}

/// A page whose own name has been pointed at this address still sends that name. The port may be any,
/// as ssh may forward another one.
fn check_host(headers: &HeaderMap) -> Result<Authority, Refusal> {
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_local = |host: &Authority| {
        ["127.0.0.1", "localhost", "[::1]"].contains(&host.host()) && !host.as_str().contains('@')
    };
    host.filter(is_local).ok_or_else(|| {
        Refusal::new(
            StatusCode::FORBIDDEN,
            "the dashboard answers only to the hosts 127.0.0.1, localhost and [::1]",
        )
    })
}

/// Browsers say which page a request is from. Programs say nothing.
fn check_origin(headers: &HeaderMap, host: &Authority) -> Result<(), Refusal> {
    let is_own = headers.get(header::ORIGIN).is_none_or(|origin| *origin == format!("http://{host}"))
        && headers.get("sec-fetch-site").is_none_or(|site| site == "same-origin" || site == "none");
    is_own
        .then_some(())
        .ok_or_else(|| Refusal::new(StatusCode::FORBIDDEN, "requests from other web pages are refused"))
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
