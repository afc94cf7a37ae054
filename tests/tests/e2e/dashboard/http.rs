//! One HTTP request to a port of this machine, made by curl.

use std::process::Command;

use serde_json::Value;

use crate::harness::Ran;

pub(super) struct Reply {
    pub(super) status: u16,
    head: String,
    pub(super) body: String,
}

pub(super) fn curl(url: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args([
        "--disable",
        "--silent",
        "--show-error",
        "--noproxy",
        "*",
        "--max-time",
        "90",
        "--include",
        url,
    ]);
    curl
}

pub(super) fn request(method: &str, url: &str, headers: &[&str], body: Option<&str>) -> Reply {
    let mut curl = curl(url);
    curl.args(["--request", method, "--header", "content-type: application/json"]);
    curl.args(headers.iter().flat_map(|header| ["--header", header]));
    curl.args(body.iter().flat_map(|body| ["--data-raw", body]));
    let text = Ran::of(&mut curl).ok();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    Reply { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head: head.into(), body: body.into() }
}

impl Reply {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    #[track_caller]
    pub(super) fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub(super) fn assert_refused(&self, status: u16, reason: &str) {
        assert!(self.status == status && self.body.contains(reason), "{}: {}", self.status, self.body);
    }
}
