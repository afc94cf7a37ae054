//! Sheets with sections, such as Illumina's, which have `[Header]`, `[Reads]` and `[Data]`.

use bstr::ByteSlice;

use super::lines::Lines;

/// Far more than any instrument writes. A file with more is a table whose values are in brackets.
const MAX_SECTIONS: usize = 100;
const MAX_TITLE_LINES: usize = 5;

pub(super) struct Section<'a> {
    pub(super) name: &'a [u8],
    /// The line that has the name.
    pub(super) line: u64,
    /// The lines under the name, up to the next section.
    pub(super) body: Lines<'a>,
}

impl Section<'_> {
    /// Whether the name says that the section has a row for each sample.
    pub(super) fn has_data(&self) -> bool {
        self.name.to_ascii_lowercase().ends_with(b"data")
    }

    /// Whether the name is that of a section which describes the run, and not its samples.
    pub(super) fn has_settings(&self) -> bool {
        let name = self.name.to_ascii_lowercase();
        ["header", "reads", "manifests", "settings"].iter().any(|end| name.ends_with(end.as_bytes()))
    }

    /// Whether this is where an Illumina sheet of version 1 or 2 lists the samples that are sequenced.
    pub(super) fn has_main_data(&self) -> bool {
        self.name.eq_ignore_ascii_case(b"Data") || self.name.eq_ignore_ascii_case(b"BCLConvert_Data")
    }
}

/// Splits a sheet into its sections. It has none if its brackets may be those of a title or of values.
pub(super) fn split(mut lines: Lines<'_>) -> Vec<Section<'_>> {
    let mut sections: Vec<Section> = Vec::new();
    let mut title_lines = 0;
    loop {
        let unread_bytes = lines.rest.len();
        let Some((line, text)) = lines.next() else { break };
        let text = text.trim_with(|character| character.is_whitespace() || ",;\"".contains(character));
        if let Some(name) = section_name(text) {
            if let Some(Section { body, .. }) = sections.last_mut() {
                body.rest = &body.rest[..body.rest.len() - unread_bytes];
            }
            sections.push(Section { name, line, body: lines });
        }
        if sections.is_empty() && !text.is_empty() && !text.starts_with(b"#") {
            title_lines += 1;
        }
        if title_lines > MAX_TITLE_LINES || sections.len() > MAX_SECTIONS {
            return Vec::new();
        }
    }
    let is_evident = match &sections[..] {
        [only] => title_lines == 0 && only.has_main_data(),
        several => title_lines == 0 || several.iter().any(Section::has_main_data),
    };
    if is_evident { sections } else { Vec::new() }
}

fn section_name(text: &[u8]) -> Option<&[u8]> {
    let name = text.strip_prefix(b"[")?.strip_suffix(b"]")?;
    let is_plain = name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_- ".contains(byte));
    (is_plain && name.first()?.is_ascii_alphabetic()).then_some(name)
}
