//! Golden bytes: what a release sent or stored, kept in a file that pins it for every later version.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use troc_model::codec;

/// If this variable is set, entries that a file lacks are added to it. No entry is ever changed.
const ADD_VARIABLE: &str = "TROC_ADD_GOLDEN";

/// A file of golden bytes, with a name, a space and hexadecimal digits on each line. Lines that start
/// with `#` are comments. Dropping it fails the test if an entry was not checked.
pub struct Golden {
    path: PathBuf,
    unchecked: BTreeMap<String, String>,
}

impl Golden {
    /// Opens a file. Tests run in their crate's folder, so a relative path starts there.
    pub fn open(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref().to_owned();
        let text =
            std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let entries = lines.map(|line| line.split_once(' ').unwrap_or((line, "")));
        Self { path, unchecked: entries.map(|(name, hex)| (name.into(), hex.into())).collect() }
    }

    /// Checks that these are exactly the bytes of an entry.
    pub fn check_bytes(&mut self, name: &str, bytes: &[u8]) {
        let hex = bytes.iter().fold(String::new(), |mut hex, byte| {
            write!(hex, "{byte:02x}").expect("a string takes any text");
            hex
        });
        match self.unchecked.remove(name) {
            Some(golden) => assert_eq!(hex, golden, "the released encoding of {name} has changed"),
            None if std::env::var_os(ADD_VARIABLE).is_some() => {
                let text = std::fs::read_to_string(&self.path).expect("the file was read before");
                std::fs::write(&self.path, format!("{text}{name} {hex}\n")).expect("the file is writable");
            }
            None => panic!("{} has no {name}; run the test with {ADD_VARIABLE}=1", self.path.display()),
        }
    }

    /// Checks that a value has an entry's bytes in the codec, and that those decode with nothing lost.
    pub fn check<T: Serialize + DeserializeOwned>(&mut self, name: &str, value: &T) {
        let bytes = codec::encode(value);
        self.check_bytes(name, &bytes);
        let decoded: T = codec::decode(&bytes).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(codec::encode(&decoded), bytes, "{name} decodes to another value");
    }
}

impl Drop for Golden {
    fn drop(&mut self) {
        let names: Vec<&String> = self.unchecked.keys().collect();
        assert!(names.is_empty() || std::thread::panicking(), "nothing checks {names:?} any more");
    }
}
