//! Decides which requests reach the dashboard, and what each may do. Other users of the machine can
//! connect, and any web page can make its browser send requests here.
//!
//! Where a request comes from gives it no rights. There is no cookie either, because a browser would
//! send a cookie to every port of the machine.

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
use super::{Dashboard, admin, assets, routes};
use crate::caller::Caller;

/// The page runs only its own files, talks only to this port, and cannot make markup of a string.
const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
/// Any answer other than the page may hold what a task wrote, so nothing in such an answer may run.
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
    dashboard: Arc<Dashboard>,
    /// The page's own routes, and behind them the API.
    page: Router,
}

/// One connection to the port. It has a visitor once it has shown a valid token.
#[derive(Default)]
pub(super) struct Visit(Mutex<Option<Visitor>>);

struct Visitor {
    /// Keeps what the visitor has uploaded.
    connection: ApiConnection,
    /// Counts the visitor as a client, so that an idle node does not leave.
    _client: TaskTrackerToken,
}

impl Gate {
    pub(super) fn new(dashboard: &Arc<Dashboard>) -> Self {
        Self { dashboard: dashboard.clone(), page: routes::router(dashboard) }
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
        let tokens = &self.dashboard.tokens;
        let path = request.uri().path();
        let token_in_path = path.strip_prefix("/downloads/");
        let token = token_in_path.or_else(|| bearer_token(request.headers()));
        let Some((caller, purpose)) = token.and_then(|token| tokens.lock().present(token, Instant::now()))
        else {
            let remedy =
                "`troc dashboard` prints an address for a browser, and with --token one for programs";
            return Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                format!("this needs a valid token; {remedy}"),
            ));
        };
        let connection = self.api_connection(visit, &caller);
        match (purpose, token_in_path) {
            (Purpose::Program, None) => Ok(connection.send(request).await),
            (Purpose::SignIn, None) if request.method() == Method::POST && path == "/sessions" => {
                Ok(Json(tokens.lock().issue(caller, Purpose::Session, Instant::now())?).into_response())
            }
            (Purpose::Session, None) if routes::is_for_page(request.method(), path) => {
                request.extensions_mut().insert(connection);
                Ok(dispatch(&self.page, request).await)
            }
            (Purpose::AdminSignIn, None)
                if request.method() == Method::POST && path == admin::SESSIONS_PATH =>
            {
                Ok(Json(admin::sign_in(&mut tokens.lock(), caller)?).into_response())
            }
            (Purpose::AdminSession, None)
                if request.method() == Method::DELETE && path == admin::SESSIONS_PATH =>
            {
                tokens.lock().revoke(token.unwrap_or_default());
                Ok(Json(()).into_response())
            }
            (Purpose::AdminSession, None) if admin::is_for_admin(request.method(), path) => {
                request.extensions_mut().insert(connection);
                Ok(dispatch(&self.page, request).await)
            }
            (Purpose::Download(target), Some(_)) if request.method() == Method::GET => {
                *request.uri_mut() = target;
                request.extensions_mut().insert(connection);
                let as_file = [
                    (header::CONTENT_TYPE, "application/octet-stream"),
                    (header::CONTENT_DISPOSITION, "attachment"),
                ];
                Ok((as_file, dispatch(&self.page, request).await).into_response())
            }
            _ => Err(Refusal::new(StatusCode::FORBIDDEN, "this token is not for this route")),
        }
    }

    /// A visit keeps its connection to the API for as long as its tokens are of one user.
    fn api_connection(&self, visit: &Visit, caller: &Caller) -> ApiConnection {
        let mut visitor = visit.0.lock();
        if let Some(known) = &*visitor
            && known.connection.caller == *caller
        {
            return known.connection.clone();
        }
        let connection = ApiConnection::new(self.dashboard.api.clone(), caller.clone());
        *visitor = Some(Visitor { connection: connection.clone(), _client: self.dashboard.clients.token() });
        connection
    }
}

/// A foreign page can point its own host name at this address, but its requests still carry that name.
/// Any port is accepted, because ssh may forward from another port.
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
    if !is_own {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "requests from other web pages are refused"));
    }
    Ok(())
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
