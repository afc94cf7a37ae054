//! Headless Chromium, steered through chromedriver. It can reach nothing but 127.0.0.1.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};

use super::http::{Reply, request};
use crate::harness::{Bench, Process, wait_until};

const FLAGS: [&str; 11] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
    "--window-size=1280,1400",
];
/// The key under which WebDriver gives an element's id.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

/// chromedriver, in a process group with all that it starts.
struct Driver(Process);

impl Drop for Driver {
    fn drop(&mut self) {
        _ = kill_process_group(Pid::from_child(&self.0.0), Signal::KILL);
    }
}

pub(super) struct Browser {
    session: String,
    downloads: PathBuf,
    _driver: Driver,
}

impl Browser {
    pub(super) fn start(bench: &Bench) -> Self {
        let (folder, downloads) = (bench.path("browser"), bench.path("downloads"));
        let log = folder.join("driver.log");
        fs::create_dir(&folder).unwrap();
        let mut command = bench.command("chromedriver");
        command.arg("--port=0").env("HOME", &folder).env("TMPDIR", &folder).process_group(0);
        let spawned = command.stdout(File::create(&log).unwrap()).spawn();
        let driver = Driver(Process(spawned.expect("install chromium and chromium-driver")));
        let mut port = None;
        wait_until("chromedriver listens", || {
            let said = fs::read_to_string(&log).unwrap();
            let rest = said.split_once("successfully on port ").and_then(|(_, rest)| rest.split_once('.'));
            port = rest.map(|(port, _)| port.to_string());
            port.is_some()
        });
        // Chromium has no sandbox for root, and will not start without being told so.
        let flags: Vec<_> = FLAGS.into_iter().chain(geteuid().is_root().then_some("--no-sandbox")).collect();
        let settings = json!({
            "download.default_directory": downloads,
            "profile.default_content_setting_values.automatic_downloads": 1,
            "safebrowsing.enabled": false,
        });
        let wanted = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"args": flags, "prefs": settings},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        }}});
        let sessions = format!("http://127.0.0.1:{}/session", port.unwrap());
        let opened = request("POST", &sessions, &[], Some(&wanted.to_string())).json();
        let session = format!("{sessions}/{}", opened["value"]["sessionId"].as_str().unwrap());
        Self { session, downloads, _driver: driver }
    }

    fn post(&self, path: &str, body: Value) -> Reply {
        request("POST", &format!("{}{path}", self.session), &[], Some(&body.to_string()))
    }

    pub(super) fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).json();
    }

    pub(super) fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).json()["value"].take()
    }

    /// Waits until the page shows this text.
    pub(super) fn sees(&self, text: &str) {
        wait_until(&format!("the page shows {text:?}"), || {
            self.evaluate("document.body.innerText").as_str().unwrap().contains(text)
        });
    }

    /// Tries until the element is there and takes the action.
    fn act(&self, xpath: &str, action: &str, body: &Value) {
        wait_until(&format!("{xpath} takes a {action}"), || {
            let found = self.post("/element", json!({"using": "xpath", "value": xpath}));
            let id = (found.status == 200).then(|| found.json()["value"][ELEMENT].take());
            id.is_some_and(|id| {
                self.post(&format!("/element/{}/{action}", id.as_str().unwrap()), body.clone()).status == 200
            })
        });
    }

    /// Clicks the first link or button with this label.
    pub(super) fn click(&self, label: &str) {
        self.act(
            &format!("//*[self::a or self::button][normalize-space() = '{label}']"),
            "click",
            &json!({}),
        );
    }

    /// Types into the first field with this attribute. A field for files takes a path on each line.
    pub(super) fn type_into(&self, attribute: &str, text: &str) {
        self.act(&format!("//*[{attribute}]"), "value", &json!({"text": text}));
    }

    /// A download gets its name once it is whole.
    pub(super) fn downloaded(&self, name: &str) -> PathBuf {
        let is_partial =
            |entry: fs::DirEntry| entry.path().extension().is_some_and(|ending| ending == "crdownload");
        let path = self.downloads.join(name);
        wait_until(&format!("{name} is downloaded"), || {
            path.exists() && !fs::read_dir(&self.downloads).unwrap().flatten().any(is_partial)
        });
        path
    }

    /// There was no exception, breach of the security policy or failed request, but for previews of a
    /// form that was half filled in.
    #[track_caller]
    pub(super) fn assert_no_errors(&self) {
        let log = self.post("/se/log", json!({"type": "browser"})).json();
        let messages = log["value"].as_array().unwrap().iter().map(|entry| entry["message"].to_string());
        let errors: Vec<_> =
            messages.filter(|text| !(text.contains("/page/preview") && text.contains("of 400"))).collect();
        assert!(errors.is_empty(), "{errors:#?}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let shown =
                self.post("/execute/sync", json!({"script": "return document.body.innerText", "args": []}));
            eprintln!(
                "--- the page\n{}\n{}",
                shown.body,
                self.post("/se/log", json!({"type": "browser"})).body
            );
        }
        request("DELETE", &self.session, &[], None);
    }
}
