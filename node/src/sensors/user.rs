//! How long ago the machine's user last typed or pointed.
//!
//! Terminals tell by their access times. A desktop's keyboard and mouse tell if the node may open them,
//! and otherwise logind is asked. What is typed is never looked at.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};
use rustix::time::{ClockId, clock_gettime};

/// The bit of a device that has keys or buttons. Accelerometers, which never rest, lack it.
const HAS_KEYS: u64 = 1 << 1;

/// The keyboards and pointers that are being listened to.
#[derive(Default)]
pub(super) struct Devices {
    open: BTreeMap<PathBuf, File>,
    /// When one was last used. Nothing is known of the time before it was opened.
    used: Option<Instant>,
}

impl Devices {
    /// There is none unless all of them can be read.
    fn idle_time(&mut self, paths: &[PathBuf]) -> Option<Duration> {
        self.open.retain(|path, _| paths.contains(path));
        for path in paths {
            if !self.open.contains_key(path) {
                let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
                self.open.insert(path.clone(), rustix::fs::open(path, flags, Mode::empty()).ok()?.into());
                self.used = Some(Instant::now());
            }
        }
        self.open.retain(|_, device| {
            loop {
                match device.read(&mut [0; 4096]) {
                    Ok(0) => return true,
                    Ok(_) => self.used = Some(Instant::now()),
                    // One that was unplugged is opened again if it is back.
                    Err(error) => return error.kind() == ErrorKind::WouldBlock,
                }
            }
        });
        self.used.map(|used| used.elapsed())
    }
}

pub(super) fn idle_time(root: &Path, devices: Option<&mut Devices>) -> Result<Duration> {
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime))?;
    let at_terminals = terminals(root).filter_map(|path| path.metadata().ok()?.accessed().ok());
    let idle = at_terminals.map(|time| time.elapsed().unwrap_or_default()).fold(uptime, Duration::min);
    let paths = devices_with_keys(root);
    if paths.is_empty() {
        return Ok(idle);
    }
    let at_desk = devices.and_then(|devices| devices.idle_time(&paths)).or_else(ask_logind);
    let remedy = "add the node's user to the group `input`, or give [sensors.user_idle] a command";
    Ok(idle.min(at_desk.with_context(|| format!("neither the keyboard nor logind can be read; {remedy}"))?))
}

/// The entries of a folder whose names are a prefix and a number.
fn numbered(folder: PathBuf, prefix: &str) -> impl Iterator<Item = PathBuf> {
    let is_numbered = move |path: &PathBuf| {
        let number = path.file_name().and_then(|name| name.to_str()?.strip_prefix(prefix));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).filter(is_numbered)
}

fn terminals(root: &Path) -> impl Iterator<Item = PathBuf> {
    numbered(root.join("dev/pts"), "").chain(numbered(root.join("dev"), "tty"))
}

fn devices_with_keys(root: &Path) -> Vec<PathBuf> {
    let device = |folder: PathBuf| {
        let kinds = fs::read_to_string(folder.join("device/capabilities/ev")).ok()?;
        let has_keys = u64::from_str_radix(kinds.trim(), 16).ok()? & HAS_KEYS != 0;
        Some(root.join("dev/input").join(folder.file_name()?)).filter(|_| has_keys)
    };
    numbered(root.join("sys/class/input"), "event").filter_map(device).collect()
}

fn ask_logind() -> Option<Duration> {
    let mut command = Command::new("loginctl");
    command.args(["show-seat", "seat0", "--property=IdleHint", "--property=IdleSinceHintMonotonic"]);
    let printed = command.stdin(Stdio::null()).output().ok()?.stdout;
    idle_at_seat(str::from_utf8(&printed).ok()?, clock_gettime(ClockId::Monotonic).try_into().ok()?)
}

/// A desktop says that it is idle only some minutes after the last key, so this errs on the user's side.
fn idle_at_seat(properties: &str, now: Duration) -> Option<Duration> {
    let property = |name| properties.lines().find_map(|line| line.strip_prefix(name));
    match property("IdleHint=")? {
        "yes" => Some(
            now.saturating_sub(Duration::from_micros(property("IdleSinceHintMonotonic=")?.parse().ok()?)),
        ),
        _ => Some(Duration::ZERO),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::FileTimes;
    use std::io::Write;
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_terminal_or_a_keyboard_shows_the_user_and_an_accelerometer_does_not() {
        let folder = tempfile::tempdir().unwrap();
        let (root, mut devices, second) = (folder.path(), Devices::default(), Duration::from_secs(1));
        let create = |path: &str| {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            File::create(root.join(path)).unwrap()
        };
        create("dev/pts/ptmx");
        create("dev/pts/3").set_times(FileTimes::new().set_accessed(SystemTime::now() - 5 * second)).unwrap();
        assert!(idle_time(root, None).unwrap() >= 5 * second);

        let [mut keyboard, mut accelerometer] = [(0, "120013"), (1, "9")].map(|(number, kinds)| {
            writeln!(create(&format!("sys/class/input/event{number}/device/capabilities/ev")), "{kinds}")
                .unwrap();
            create(&format!("dev/input/event{number}"))
        });
        let mut is_seen = |device: &mut File| {
            idle_time(root, Some(&mut devices)).unwrap();
            let before = Instant::now();
            device.write_all(&[0; 24]).unwrap();
            idle_time(root, Some(&mut devices)).unwrap() <= before.elapsed() && devices.used >= Some(before)
        };
        assert!(is_seen(&mut keyboard) && !is_seen(&mut accelerometer));
    }

    #[test]
    fn a_seat_is_idle_only_once_logind_says_so() {
        let read = |text| idle_at_seat(text, Duration::from_secs(100)).map(|time| time.as_secs());
        assert_eq!(read("IdleHint=yes\nIdleSinceHintMonotonic=40000000\n"), Some(60));
        assert_eq!(read("IdleHint=no\nIdleSinceHintMonotonic=40000000\n"), Some(0));
        assert_eq!(read(""), None);
    }
}
