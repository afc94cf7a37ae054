//! Finds out how long ago the machine's user last used a keyboard or a mouse.
//!
//! A terminal's access time shows when it was last typed in. A desktop's keyboard and mouse are watched
//! directly if the node may open them, and otherwise logind is asked. What is typed is never looked at.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::fs::{Mode, OFlags};
use rustix::time::{ClockId, clock_gettime};

use super::logind::{self, Seat};

/// What helps if the node cannot tell when the desktop is idle.
pub(crate) const IDLE_REMEDY: &str =
    "add the node's user to the group `input`, or give [sensors.user_idle] a command";

/// The capability bit of a device that has keys or buttons. Accelerometers, which are never idle, lack it.
const HAS_KEYS: u64 = 1 << 1;
const EVENT_BUFFER_BYTES: usize = 4096;

/// What is remembered of the desktop between readings.
#[derive(Default)]
pub(super) struct Desktop {
    devices: InputDevices,
    /// When logind last showed the desktop in use, on the monotonic clock.
    last_in_use: Duration,
}

impl Desktop {
    /// Returns the idle time that logind shows. `now` is the time on the monotonic clock.
    ///
    /// A desktop tells logind that it is idle only some minutes after the last input. So the result is too
    /// short, which favours the user over tasks. logind does not tell when a screen was locked.
    fn idle_time_of(&mut self, seat: Seat, now: Duration) -> Duration {
        match seat {
            Seat::IdleSince(time) => now.saturating_sub(time),
            Seat::Vacant => now.saturating_sub(self.last_in_use),
            Seat::InUse { .. } => {
                self.last_in_use = now;
                Duration::ZERO
            }
        }
    }
}

/// How this process can tell that nobody uses the desktop.
pub(crate) enum DesktopView {
    NoKeyboard,
    /// It can watch the keyboard and mouse.
    Devices,
    Logind,
    /// logind would show a locked screen, but the desktop in use has never reported that it is idle.
    LockOnly,
    Nothing,
}

pub(crate) fn desktop_view() -> DesktopView {
    let paths = devices_with_keys(Path::new("/"));
    if paths.is_empty() {
        return DesktopView::NoKeyboard;
    }
    if InputDevices::default().idle_time(&paths).is_some() {
        return DesktopView::Devices;
    }
    match logind::seat() {
        Some(Seat::InUse { has_ever_been_idle: false }) => DesktopView::LockOnly,
        Some(_) => DesktopView::Logind,
        None => DesktopView::Nothing,
    }
}

/// The keyboards and mice that are being watched.
#[derive(Default)]
struct InputDevices {
    open: BTreeMap<PathBuf, File>,
    /// When any device was last used. Opening a device counts as a use, because nothing is known of the time
    /// before that.
    last_used: Option<Instant>,
}

impl InputDevices {
    /// Returns how long the devices at `paths` have been idle, or `None` if any of them cannot be opened.
    fn idle_time(&mut self, paths: &[PathBuf]) -> Option<Duration> {
        self.open.retain(|path, _| paths.contains(path));
        for path in paths {
            if !self.open.contains_key(path) {
                let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
                self.open.insert(path.clone(), rustix::fs::open(path, flags, Mode::empty()).ok()?.into());
                self.last_used = Some(Instant::now());
            }
        }
        self.discard_events();
        self.last_used.map(|last_used| last_used.elapsed())
    }

    /// Reads each device's pending events, and notes only that there were some. A device that fails, as an
    /// unplugged one does, is closed. It is opened again if it comes back.
    fn discard_events(&mut self) {
        self.open.retain(|_, device| {
            loop {
                match device.read(&mut [0; EVENT_BUFFER_BYTES]) {
                    Ok(0) => return true,
                    Ok(_) => self.last_used = Some(Instant::now()),
                    Err(error) => return error.kind() == ErrorKind::WouldBlock,
                }
            }
        });
    }
}

/// Returns the time since the last input, which is at most the time since the machine started. A keyboard or
/// mouse is opened only if the sensor `is_watched`.
pub(super) fn idle_time(root: &Path, desktop: &mut Desktop, is_watched: bool) -> Result<Duration> {
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime))?;
    let access_times = terminals(root).filter_map(|path| path.metadata().ok()?.accessed().ok());
    let terminal_idle =
        access_times.map(|time| time.elapsed().unwrap_or_default()).fold(uptime, Duration::min);
    let paths = devices_with_keys(root);
    if paths.is_empty() {
        return Ok(terminal_idle);
    }
    if is_watched && let Some(devices_idle) = desktop.devices.idle_time(&paths) {
        return Ok(terminal_idle.min(devices_idle));
    }
    let Some(seat) = logind::seat() else {
        bail!("neither the keyboard nor logind can be read; {IDLE_REMEDY}")
    };
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic))?;
    Ok(terminal_idle.min(desktop.idle_time_of(seat, now)))
}

/// Lists the entries of a folder whose names are `prefix` and then a number.
fn numbered_entries(folder: PathBuf, prefix: &str) -> impl Iterator<Item = PathBuf> {
    let is_numbered = move |path: &PathBuf| {
        let number = path.file_name().and_then(|name| name.to_str()?.strip_prefix(prefix));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).filter(is_numbered)
}

fn terminals(root: &Path) -> impl Iterator<Item = PathBuf> {
    numbered_entries(root.join("dev/pts"), "").chain(numbered_entries(root.join("dev"), "tty"))
}

fn devices_with_keys(root: &Path) -> Vec<PathBuf> {
    let mut devices = Vec::new();
    for folder in numbered_entries(root.join("sys/class/input"), "event") {
        let capabilities = fs::read_to_string(folder.join("device/capabilities/ev")).unwrap_or_default();
        let has_keys = u64::from_str_radix(capabilities.trim(), 16).is_ok_and(|bits| bits & HAS_KEYS != 0);
        if has_keys && let Some(name) = folder.file_name() {
            devices.push(root.join("dev/input").join(name));
        }
    }
    devices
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
        let root = folder.path();
        let mut desktop = Desktop::default();
        let second = Duration::from_secs(1);
        let create = |path: &str| {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            File::create(root.join(path)).unwrap()
        };
        create("dev/pts/ptmx");
        create("dev/pts/3").set_times(FileTimes::new().set_accessed(SystemTime::now() - 5 * second)).unwrap();
        assert!(idle_time(root, &mut desktop, false).unwrap() >= 5 * second);

        let [mut keyboard, mut accelerometer] = [(0, "120013"), (1, "9")].map(|(number, kinds)| {
            writeln!(create(&format!("sys/class/input/event{number}/device/capabilities/ev")), "{kinds}")
                .unwrap();
            create(&format!("dev/input/event{number}"))
        });
        let mut is_seen = |device: &mut File| {
            idle_time(root, &mut desktop, true).unwrap();
            let before = Instant::now();
            device.write_all(&[0; 24]).unwrap();
            idle_time(root, &mut desktop, true).unwrap() <= before.elapsed()
                && desktop.devices.last_used >= Some(before)
        };
        assert!(is_seen(&mut keyboard) && !is_seen(&mut accelerometer));
    }

    #[test]
    fn a_vacant_seat_is_idle_since_it_was_last_seen_in_use() {
        let mut desktop = Desktop::default();
        let mut read = |seat, now| desktop.idle_time_of(seat, Duration::from_secs(now)).as_secs();
        assert_eq!(read(Seat::Vacant, 100), 100);
        assert_eq!(read(Seat::InUse { has_ever_been_idle: false }, 200), 0);
        assert_eq!(read(Seat::Vacant, 230), 30);
        assert_eq!(read(Seat::IdleSince(Duration::from_secs(240)), 300), 60);
    }
}
