//! The kernel's table of the mounts that this process sees.

/// The text of `/proc/self/mountinfo`, or nothing if it cannot be read.
pub(crate) fn table() -> String {
    String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo").unwrap_or_default()).into_owned()
}

/// A line of the table.
pub(crate) struct Mount<'a> {
    /// As `MAJOR:MINOR`.
    pub(crate) device: &'a str,
    /// The folder of the file system that is mounted.
    pub(crate) root: &'a str,
    pub(crate) point: &'a str,
    pub(crate) kind: &'a str,
    pub(crate) options: &'a str,
}

impl<'a> Mount<'a> {
    /// The line reads `ID PARENT DEVICE ROOT POINT ... - KIND SOURCE OPTIONS`.
    pub(crate) fn parse(line: &'a str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let mut before = mount.split(' ').skip(2);
        let mut after = file_system.split(' ');
        Some(Self {
            device: before.next()?,
            root: before.next()?,
            point: before.next()?,
            kind: after.next()?,
            options: after.next_back()?,
        })
    }
}
