//! Checks that a node whose rules wait for its user to leave can tell when the user has left.

use super::Finding;
use crate::config::Config;
use crate::sensors::{self, DesktopView};

const CHECK: &str = "desktop";
const SENSOR: &str = "user_idle";

pub(super) fn check(config: &Config) -> Option<Finding> {
    let is_used = config.node_rules().iter().any(|rule| rule.reads(SENSOR));
    if !is_used || config.sensors.contains_key(SENSOR) {
        return None;
    }
    Some(match sensors::desktop_view() {
        DesktopView::NoKeyboard => Finding::ok(CHECK, "there is no keyboard, so only terminals show a user"),
        DesktopView::Devices => Finding::ok(CHECK, "the keyboard and mouse show when the user is away"),
        DesktopView::Logind => {
            Finding::ok(CHECK, "logind shows when the desktop is idle, locked or logged out")
        }
        DesktopView::LockOnly => Finding::warning(
            CHECK,
            "the desktop has not told logind that it is idle (IdleHint) since the login, and some never do; \
             then the user counts as away only while the screen is locked or nobody is logged in",
            sensors::IDLE_REMEDY,
        ),
        DesktopView::Nothing => Finding::problem(
            CHECK,
            "neither the keyboard nor logind can be read, so the user never counts as away",
            sensors::IDLE_REMEDY,
        ),
    })
}
