//! The page's files, inside the binary. They hold no secret, so they need no token.

use axum::extract::Request;
use axum::http::{Method, header};
use axum::response::{IntoResponse, Response};

macro_rules! embedded {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../web/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embedded! {
    "icon.svg" "index.html" "api.js" "dom.js" "format.js" "frame.js" "icons.js" "main.js" "page.js"
    "pager.js" "poll.js" "status.js" "widgets.js" "styles/frame.css" "styles/theme.css" "styles/views.css"
    "styles/widgets.css" "views/cache.js" "views/context.js" "views/file-picker.js" "views/grid.js"
    "views/job-form.js" "views/job.js" "views/jobs.js" "views/ledger.js" "views/log.js" "views/submit.js"
    "views/task-list.js" "views/task.js" "views/timeline-chart.js" "views/timeline.js" "views/transfers.js"
    "views/pools.js" "views/tree.js" "styles/tree.css"
};

pub(super) fn find(request: &Request) -> Option<Response> {
    let name = request.uri().path().strip_prefix('/').filter(|_| request.method() == Method::GET)?;
    let name = if name.is_empty() { "index.html" } else { name };
    let (_, text) = FILES.iter().find(|(file, _)| *file == name)?;
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some(([(header::CONTENT_TYPE, kind)], *text).into_response())
}
