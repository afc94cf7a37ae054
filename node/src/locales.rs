//! Replacing the locales that this machine lacks. A program that is given such a locale silently reads text as
//! ASCII.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use troc_model::Text;
use troc_model::internal::{Inherited, LOCALE_VARIABLES};

/// The first of these that the machine has stands in for a UTF-8 locale that it lacks.
const UTF8_LOCALES: [&str; 2] = ["C.UTF-8", "en_US.UTF-8"];
const PLAIN_LOCALE: &str = "C";
/// A locale that is installed while the node runs is found after this time.
const LISTING_LIFETIME: Duration = Duration::from_secs(60);

/// A locale that this machine lacks, and the one that is used in its place.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Replacement {
    pub(crate) missing: Text,
    pub(crate) used: &'static str,
}

/// Replaces each inherited locale that this machine lacks. Gives the replacements, apart from those in variables
/// that `LC_ALL` overrides. This blocks.
pub(crate) fn replace_missing(inherited: &mut Inherited) -> BTreeSet<Replacement> {
    let has_overall_locale = inherited.variables.get("LC_ALL").is_some_and(|locale| !locale.is_empty());
    let mut replacements = BTreeSet::new();
    for name in LOCALE_VARIABLES {
        let Some(locale) = inherited.variables.get_mut(name).filter(|locale| !is_installed(locale)) else {
            continue;
        };
        let is_utf8 = normalize(&locale.to_string()).contains("utf8");
        let stand_in = UTF8_LOCALES.into_iter().find(|other| is_utf8 && is_installed(&Text::from(*other)));
        let used = stand_in.unwrap_or(PLAIN_LOCALE);
        let missing = std::mem::replace(locale, used.into());
        if name == "LC_ALL" || !has_overall_locale {
            replacements.insert(Replacement { missing, used });
        }
    }
    replacements
}

struct Listing {
    taken: Instant,
    /// The installed locales, or `None` if the machine cannot list them. That is so with musl, which takes any
    /// name.
    names: Option<BTreeSet<String>>,
}

impl Listing {
    fn take() -> Self {
        let output = Command::new("/usr/bin/locale").arg("-a").env_clear().stdin(Stdio::null()).output();
        let output = output.ok().filter(|output| output.status.success());
        let names =
            output.map(|output| String::from_utf8_lossy(&output.stdout).lines().map(normalize).collect());
        Self { taken: Instant::now(), names }
    }

    fn has(&self, name: &str) -> bool {
        self.names.as_ref().is_none_or(|names| names.contains(name))
    }
}

fn is_installed(locale: &Text) -> bool {
    static LISTING: Mutex<Option<Listing>> = Mutex::new(None);
    if matches!(&locale[..], b"" | b"C" | b"POSIX") {
        return true;
    }
    let name = normalize(&locale.to_string());
    let mut listing = LISTING.lock();
    listing.take_if(|listing| {
        let is_listed = listing.names.as_ref().is_some_and(|names| names.contains(&name));
        !is_listed && listing.taken.elapsed() > LISTING_LIFETIME
    });
    listing.get_or_insert_with(Listing::take).has(&name)
}

/// Spells the encoding as the C library does, so that `en_US.UTF-8` is `en_US.utf8`. A name that is only an
/// encoding, as macOS sends it through `ssh`, is spelled that way too.
fn normalize(locale: &str) -> String {
    let encoding = |name: &str| name.to_lowercase().replace('-', "");
    match locale.split_once('.') {
        Some((language, rest)) => format!("{language}.{}", encoding(rest)),
        None if locale.contains('-') => encoding(locale),
        None => locale.into(),
    }
}
