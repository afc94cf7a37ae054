//! Asks logind whether anyone is at the machine's desktop.

use std::process::{Command, Stdio};
use std::time::Duration;

/// What logind knows of the machine's screen and keyboard. Its times are on the monotonic clock.
#[derive(Debug, PartialEq)]
pub(super) enum Seat {
    /// The desktop has reported that it is idle since this time.
    IdleSince(Duration),
    /// The screen is locked, or nobody is logged in at it.
    Vacant,
    InUse {
        /// Some desktops never report that they are idle.
        has_ever_been_idle: bool,
    },
}

/// Gives `None` if logind cannot be asked.
pub(super) fn seat() -> Option<Seat> {
    let seat = show("show-seat", "seat0", &["IdleHint", "IdleSinceHintMonotonic", "ActiveSession"])?;
    parse_seat(&seat, |session| show("show-session", session, &["Class", "LockedHint"]))
}

fn show(verb: &str, name: &str, properties: &[&str]) -> Option<String> {
    let mut command = Command::new("loginctl");
    command.args([verb, name]).args(properties.iter().map(|property| format!("--property={property}")));
    String::from_utf8(command.stdin(Stdio::null()).output().ok()?.stdout).ok()
}

/// Reads what `loginctl` printed of a seat. `show_session` gives what it prints of a session.
fn parse_seat(seat: &str, show_session: impl FnOnce(&str) -> Option<String>) -> Option<Seat> {
    let is_idle = property(seat, "IdleHint")? == "yes";
    // This is when the hint last changed, or 0 if it never has.
    let changed = Duration::from_micros(property(seat, "IdleSinceHintMonotonic")?.parse().ok()?);
    if is_idle {
        return Some(Seat::IdleSince(changed));
    }
    let is_vacant = match property(seat, "ActiveSession") {
        Some("") => true,
        Some(name) => show_session(name).is_some_and(|session| is_locked_or_greeter(&session)),
        None => false,
    };
    Some(if is_vacant { Seat::Vacant } else { Seat::InUse { has_ever_been_idle: !changed.is_zero() } })
}

fn is_locked_or_greeter(session: &str) -> bool {
    property(session, "LockedHint") == Some("yes")
        || matches!(property(session, "Class"), Some("greeter" | "lock-screen"))
}

fn property<'a>(printed: &'a str, name: &str) -> Option<&'a str> {
    printed.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seat_is_in_use_unless_it_is_idle_locked_or_at_the_login_screen() {
        let idle = "IdleHint=yes\nIdleSinceHintMonotonic=40000000\nActiveSession=2\n";
        let never_idle = "IdleHint=no\nIdleSinceHintMonotonic=0\nActiveSession=2\n";
        let user = "Class=user\nLockedHint=no\n";
        let cases = [
            (idle, user, Some(Seat::IdleSince(Duration::from_secs(40)))),
            (&idle.replace("yes", "no"), user, Some(Seat::InUse { has_ever_been_idle: true })),
            (never_idle, user, Some(Seat::InUse { has_ever_been_idle: false })),
            (never_idle, "", Some(Seat::InUse { has_ever_been_idle: false })),
            (never_idle, "Class=user\nLockedHint=yes\n", Some(Seat::Vacant)),
            (never_idle, "Class=greeter\nLockedHint=no\n", Some(Seat::Vacant)),
            (never_idle, "Class=lock-screen\n", Some(Seat::Vacant)),
            (&never_idle.replace("=2", "="), user, Some(Seat::Vacant)),
            ("", user, None),
        ];
        for (seat, session, expected) in cases {
            assert_eq!(parse_seat(seat, |_| Some(session.into())), expected, "{seat}{session}");
        }
    }
}
