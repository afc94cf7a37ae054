//! Characters that word processors and web pages put into text, and that are hard to tell from plain ones.

use std::fmt;

/// What is odd about a character.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Oddity {
    /// It looks like a plain space.
    Space,
    /// It shows as nothing.
    Invisible,
    /// It stands for `"` or `'`.
    CurlyQuote,
    /// It stands for `-` or `--`.
    Dash,
}

/// A character that is probably not the one that its writer meant. It is displayed as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OddCharacter {
    /// The character.
    pub character: char,
    /// What is odd about it.
    pub oddity: Oddity,
}

impl OddCharacter {
    /// Gives `None` for an ordinary character. The joiners that emoji and some scripts need are ordinary.
    pub fn of(character: char) -> Option<Self> {
        let oddity = match character {
            ' ' | '\t' | '\n' | '\r' => return None,
            '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' => Oddity::Invisible,
            '\u{2060}' | '\u{2066}'..='\u{2069}' | '\u{feff}' => Oddity::Invisible,
            '\u{2018}'..='\u{201f}' => Oddity::CurlyQuote,
            '\u{2010}'..='\u{2015}' | '\u{2212}' => Oddity::Dash,
            _ if character.is_control() => Oddity::Invisible,
            _ if character.is_whitespace() => Oddity::Space,
            _ => return None,
        };
        Some(Self { character, oddity })
    }

    /// Whether the character shows as nothing.
    pub fn is_invisible(&self) -> bool {
        self.oddity == Oddity::Invisible
    }

    /// What its writer should do about it.
    pub fn remedy(&self) -> &'static str {
        match self.oddity {
            Oddity::Space => "type a plain space in its place",
            Oddity::Invisible => "delete it",
            Oddity::CurlyQuote => "type straight ones in their place",
            Oddity::Dash => "type - or -- in its place",
        }
    }
}

impl fmt::Display for OddCharacter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match (self.oddity, self.character) {
            (_, '\u{a0}' | '\u{2007}' | '\u{202f}') => "a no-break space",
            (_, '\u{200b}') => "an invisible zero-width space",
            (_, '\u{feff}') => "an invisible byte-order mark",
            (_, '\u{1b}') => "an invisible terminal code, as for colours",
            (Oddity::Space, _) => "a typographic space",
            (Oddity::Invisible, _) => "an invisible character",
            (Oddity::CurlyQuote, _) => "curly quotes",
            (Oddity::Dash, _) => "a typographic dash",
        };
        write!(f, "{name} (U+{:04X})", u32::from(self.character))
    }
}
