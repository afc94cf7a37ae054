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
    "api.js" "clock.js" "dialog.js" "dom.js" "fields.js" "format.js" "frame.js" "icon.svg" "icons.js"
    "index.html" "main.js" "members.js" "page.js" "pager.js" "poll.js" "session.js" "status.js" "widgets.js"
    "styles/forms.css" "styles/frame.css" "styles/tables.css" "styles/theme.css" "styles/tree.css"
    "styles/views.css" "styles/widgets.css" "views/admin-action.js" "views/admin.js" "views/blob-names.js"
    "views/cache.js" "views/context.js" "views/description.js" "views/file-picker.js" "views/grid.js"
    "views/guests.js" "views/invitations.js" "views/job-actions.js" "views/job-form.js" "views/job-labels.js"
    "views/job-spec.js" "views/job.js" "views/jobs.js" "views/ledger.js" "views/log.js" "views/node-tile.js"
    "views/policy.js" "views/pools.js" "views/preview.js" "views/rates.js" "views/site-nodes.js"
    "views/steps.js" "views/submit.js" "views/swarm-graph.js" "views/table-field.js" "views/task-list.js"
    "views/task.js" "views/timeline-chart.js" "views/timeline.js" "views/traffic.js" "views/transfers.js"
    "views/tree.js" "views/uploads.js" "views/usage.js"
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
