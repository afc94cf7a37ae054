//! Reading what is typed into the page's fields. Each message names a field as the page labels it.

use std::fmt::Display;
use std::str::FromStr;

use troc_model::Text;
use troc_model::internal::Limits;

use crate::placeholders::NO_SWEEP;

/// The options with which a message about a job may start, each with the label of its field.
const LABELS: [(&str, &str); 7] = [
    ("--cpus", "Slots per task"),
    ("--memory", "Memory per task"),
    ("--disk", "Disk per task"),
    ("--time", "Time limit"),
    ("--max-running", "Most tasks at once"),
    ("--halt-after", "Halt after failures"),
    ("--name", "Name"),
];
/// Advice for the command line, each with the same advice for the page.
const ADVICE: [(&str, &str); 8] = [
    ("`--quotes line`", "Quotes the value `line`"),
    ("`--quotes csv`", "the value `csv`"),
    ("`--comment '#'`", "the Comment mark `#`"),
    (", or pipe it in and give `-` as its name", ""),
    ("only a --table gives", "only a table gives"),
    ("`--range 001-100`", "the Range `001-100`"),
    ("` in --env ", "` in the variable "),
    (NO_SWEEP, "the job has no values; give them under Tasks"),
];

/// Rewords a message that was written for the command line.
pub(super) fn in_form_terms(message: impl Display) -> String {
    let mut message = message.to_string();
    for (option, label) in LABELS {
        if let Some(rest) = message.strip_prefix(option) {
            message = format!("{label}{rest}");
        }
    }
    for (for_command_line, for_page) in ADVICE {
        message = message.replace(for_command_line, for_page);
    }
    message
}

/// Trims a field, and gives `None` if nothing is left.
pub(super) fn non_blank(field: &str) -> Option<&str> {
    Some(field.trim()).filter(|field| !field.is_empty())
}

/// Parses a field that may be blank. `label` is what the page calls the field.
pub(super) fn parse_field<T: FromStr<Err: Display>>(label: &str, field: &str) -> Result<Option<T>, String> {
    non_blank(field).map(|field| field.parse().map_err(|error| format!("{label}: {error}"))).transpose()
}

/// Like [`parse_field`], but its error tells a number that is out of range from text that is no number.
pub(super) fn parse_integer<T: TryFrom<i128>>(label: &str, field: &str) -> Result<Option<T>, String> {
    let Some(field) = non_blank(field) else { return Ok(None) };
    let number: i128 = field.parse().map_err(|_| format!("{label}: `{field}` is not a whole number"))?;
    T::try_from(number).map(Some).map_err(|_| format!("{label}: {number} is out of range"))
}

/// Parses what each task gets. A limit may grow, as in `1GiB..8GiB`.
pub(super) fn parse_limits(cpus: &str, memory: &str, disk: &str, time: &str) -> Result<Limits, String> {
    let limits = Limits {
        cpus: parse_integer("Slots per task", cpus)?,
        memory: parse_field("Memory per task", memory)?,
        disk: parse_field("Disk per task", disk)?,
        time: parse_field("Time limit", time)?,
    };
    limits.check().map_err(in_form_terms)?;
    Ok(limits)
}

/// Parses one `NAME=value` on each line. Spaces at the end of a value are kept.
pub(super) fn parse_variables(field: &str, warnings: &mut Vec<String>) -> Result<Vec<(Text, Text)>, String> {
    let mut variables = Vec::new();
    for line in field.lines().filter(|line| non_blank(line).is_some()) {
        let Some((name, value)) = line.trim_start().split_once('=').filter(|(name, _)| !name.is_empty())
        else {
            return Err(format!("Variables: `{line}` is not of the form NAME=value"));
        };
        if name.contains(char::is_whitespace) {
            let meant = name.split_whitespace().last().unwrap_or_default();
            return Err(format!("Variables: `{name}` is not a name; write `{meant}={}`", value.trim_start()));
        }
        if value.len() > 1
            && ['"', '\''].into_iter().any(|quote| value.starts_with(quote) && value.ends_with(quote))
        {
            warnings.push(format!("Variables: the quotes in `{name}={value}` are part of the value"));
        }
        variables.push((name.into(), value.into()));
    }
    Ok(variables)
}
