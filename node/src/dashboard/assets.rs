//! The page's files, which are built into the binary. They hold no secret,
//! so they are served without a token.

use axum::extract::Request;
use axum::http::{Method, header};
use axum::response::{IntoResponse, Response};

macro_rules! embedded {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../web/", $name)))),*] };
}

/// Each file's name under `node/web`, with its text.
const FILES: &[(&str, &str)] = embedded! {
    "icon.svg" "index.html" "api.js" "dom.js" "format.js" "frame.js" "icons.js" "main.js" "page.js"
    "pager.js" "poll.js" "status.js" "widgets.js" "styles/frame.css" "styles/theme.css" "styles/views.css"
    "styles/widgets.css" "views/cache.js" "views/context.js" "views/file-picker.js" "views/grid.js"
    "views/job-form.js" "views/job.js" "views/jobs.js" "views/ledger.js" "views/log.js" "views/submit.js"
    "views/task-list.js" "views/task.js" "views/timeline-chart.js" "views/timeline.js" "views/transfers.js"
    "views/pools.js" "views/steps.js" "views/tree.js" "styles/tree.css"
};

/// Gives the answer to a request for one of the files, and `None` for any other request.
pub(super) fn find(request: &Request) -> Option<Response> {
    if request.method() != Method::GET {
        return None;
    }
    let name = match request.uri().path().strip_prefix('/')? {
        "" => "index.html",
        name => name,
    };
    let (_, text) = FILES.iter().find(|(file, _)| *file == name)?;
    let (_, extension) = name.rsplit_once('.')?;
    let content_type = match extension {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some(([(header::CONTENT_TYPE, content_type)], *text).into_response())
}
