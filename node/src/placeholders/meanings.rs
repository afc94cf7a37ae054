//! What a user may have meant by braces that are no placeholder.

use std::collections::BTreeSet;

use troc_model::{Plan, Text};

use super::braces::{Braces, possible_names, split_path_part};
use super::words::{Language, Word};
use crate::toml_file::nearest;

const MAX_COLUMNS_NAMED: usize = 20;
/// A shorter name is never taken for a mistyped column, as it would too often resemble one by chance.
const MIN_MISTYPED_NAME_CHARS: usize = 4;
/// `a{9}` is taken for a regular expression if its number exceeds the count of a task's values by more than this.
const MAX_POSITIONS_PAST_LAST: usize = 2;
const AWK_STATEMENTS: [&str; 5] = ["print", "next", "nextfile", "exit", "getline"];
const NAMES_FOR_CPUS: [&str; 9] =
    ["cpus", "cpu", "ncpus", "ncpu", "threads", "nthreads", "cores", "nproc", "taskcpus"];
const SNAKEMAKE_NAMES: [&str; 7] = ["input", "output", "wildcards", "params", "log", "resources", "config"];
pub(crate) const NO_SWEEP: &str =
    "the job has no values; give them with `::: A B`, or with `:::: -` to read them from stdin";

/// The names that mean something in one job.
pub(super) struct Vocabulary {
    /// How many values a task has.
    values: usize,
    columns: Vec<String>,
    /// Each column's name, as [`simplify`] gives it.
    simple_columns: Vec<String>,
    /// The names that the command has outside braces, and those of `--env`. Each may be a variable.
    variables: BTreeSet<String>,
}

impl Vocabulary {
    pub(super) fn of(plan: &Plan) -> Self {
        let fields = plan.columns();
        let columns: Vec<String> = fields.iter().flatten().map(|name| name.to_string()).collect();
        let mut variables: BTreeSet<String> =
            plan.spec().env.iter().map(|(name, _)| name.to_string()).collect();
        for word in plan.spec().command.iter().map(Text::to_string) {
            // These characters stay with a name, so `--sample`, `$sample` and `{sample}` are not `sample`.
            let names =
                word.split(|character: char| !character.is_alphanumeric() && !"_-/.${".contains(character));
            variables.extend(names.map(String::from));
        }
        let simple_columns = columns.iter().map(|name| simplify(name)).collect();
        Self { values: fields.len(), columns, simple_columns, variables }
    }

    pub(super) fn is_placeholder(&self, inside: &str) -> bool {
        let is_value = |name: &str| match position(name) {
            Some(position) => (1..=self.values).contains(&position),
            None => name.is_empty() && self.values > 0,
        };
        matches!(inside, "#" | "cpus")
            || possible_names(inside).any(|name| is_value(name) || self.is_column(name))
    }

    fn is_column(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.eq_ignore_ascii_case(name))
    }

    /// Says what is wrong with the braces, to follow their name in a sentence. Gives `None` if they are a
    /// placeholder, or are probably meant for the task's program.
    pub(super) fn explain(&self, braces: &Braces, word: &Word) -> Option<String> {
        let inside = braces.inside;
        if braces.follows("$") {
            let is_unset = inside.contains(char::is_lowercase) && !self.variables.contains(inside);
            return (is_unset && self.columns.iter().any(|column| column == inside)).then(|| {
                "follows a `$`, so it is a shell's variable; for the column, leave out the `$`".into()
            });
        }
        if self.is_placeholder(inside) {
            let is_doubled = braces.follows("{") && braces.after.starts_with('}') && self.is_column(inside);
            return (is_doubled && word.language == Language::Plain)
                .then(|| "has a second pair of braces, which stay around the value".into());
        }
        // Such braces belong to curl, git, LaTeX or awk, or to a shell's lists and ranges.
        if braces.follows("%@^\\")
            || inside.contains(',')
            || is_range(inside)
            || AWK_STATEMENTS.contains(&inside.trim())
        {
            return None;
        }
        let meaning = match word.language {
            Language::Filter if is_in_string(braces) => self.similar_column(inside),
            Language::Filter => None,
            Language::Plain if !braces.follows("{") => self.meaning_in_plain_word(braces, word),
            Language::Plain => self.parallel_meaning(inside).or_else(|| self.similar_column(inside)),
            Language::Code => self
                .parallel_meaning(inside)
                .or_else(|| self.similar_column(inside).filter(|_| !self.variables.contains(inside.trim()))),
        };
        Some(format!("is no placeholder, and stays as typed; {}", meaning?))
    }

    fn meaning_in_plain_word(&self, braces: &Braces, word: &Word) -> Option<String> {
        let (name, _) = split_path_part(braces.inside);
        if name.is_empty() {
            return (!word.is_for_finder).then(|| NO_SWEEP.into());
        }
        if let Some(position) = position(name) {
            let follows_pattern = braces.follows("])*") || braces.before.ends_with(char::is_alphanumeric);
            let is_far = position > self.values + MAX_POSITIONS_PAST_LAST;
            let is_repetition = (follows_pattern && is_far)
                || (word.is_for_matcher && !braces.before.is_empty() && !braces.follows("/_-"));
            return (!is_repetition).then(|| self.position_meaning(position));
        }
        self.parallel_meaning(braces.inside)
            .or_else(|| self.similar_column(braces.inside))
            .or_else(|| self.other_tools_meaning(name))
            .or_else(|| self.unknown_form_meaning(braces.inside))
            .or_else(|| self.unknown_name_meaning(name))
    }

    fn position_meaning(&self, position: usize) -> String {
        match (self.values, position) {
            (0, _) => NO_SWEEP.into(),
            (_, 0) => "values are counted from 1, so the first is `{1}`".into(),
            (1, _) => "a task has 1 value, so the last is `{1}`".into(),
            (last, _) => format!("a task has {last} values, so the last is `{{{last}}}`"),
        }
    }

    /// The placeholders of GNU parallel that troc lacks, and that no other program has.
    fn parallel_meaning(&self, inside: &str) -> Option<String> {
        let (name, part) = split_path_part(inside);
        if let Some(from_end) = name.strip_prefix('-').and_then(position) {
            return Some(match self.values.checked_sub(from_end).filter(|_| from_end > 0) {
                Some(before) => {
                    format!("values are counted from the first, so did you mean `{{{}{part}}}`?", before + 1)
                }
                None => self.position_meaning(from_end),
            });
        }
        let meaning = match inside {
            "%" | "0%" => "tasks have no slot number, but `{#}` is the task's number",
            "##" | "0#" => "`{#}` is the task's number, and `--range 001-100` gives padded numbers",
            _ if inside.len() > 1
                && inside.ends_with('=')
                && inside.trim_start_matches(char::is_numeric).starts_with('=') =>
            {
                "troc runs no Perl; change the value in a script, with --bash"
            }
            _ => return None,
        };
        Some(meaning.into())
    }

    /// Finds the column whose name is spelled almost so, also after a prefix as in `wildcards.sample`.
    fn similar_column(&self, inside: &str) -> Option<String> {
        let (name, part) = split_path_part(inside.trim());
        let is_name =
            name.chars().all(|character| character.is_alphanumeric() || " _-#.".contains(character));
        if !is_name || !name.contains(char::is_alphabetic) {
            return None;
        }
        let find = |name: &str| {
            let simple = simplify(name);
            let is_long = simple.chars().count() >= MIN_MISTYPED_NAME_CHARS;
            let found = if is_long { nearest(&simple, &self.simple_columns)? } else { &simple };
            self.simple_columns.iter().position(|column| column == found && !column.is_empty())
        };
        let after_prefix = || {
            name.split_once('.').filter(|(prefix, _)| SNAKEMAKE_NAMES.contains(prefix) || *prefix == "meta")
        };
        let column = find(name).or_else(|| find(after_prefix()?.1))?;
        Some(format!("did you mean `{{{}{part}}}`?", self.columns[column]))
    }

    /// What to write in place of a placeholder of Snakemake or Nextflow.
    fn other_tools_meaning(&self, name: &str) -> Option<String> {
        if NAMES_FOR_CPUS.contains(&&*simplify(name)) && is_identifier(name) {
            return Some("did you mean `{cpus}`?".into());
        }
        let first_part = name.split(['.', '[', ':']).next()?;
        SNAKEMAKE_NAMES.contains(&first_part).then(|| {
            format!(
                "troc has none of Snakemake's names, so write the path or the value itself; {}",
                self.list()
            )
        })
    }

    /// A value with an ending that troc lacks, such as `{..}`, `{1%.fq}` or `{seed:03d}`.
    fn unknown_form_meaning(&self, inside: &str) -> Option<String> {
        let (name, _) = inside.split_at(inside.find(['%', '#', ':', '/', '.', '+', '^', '!'])?);
        let is_value = self.values > 0 && self.is_placeholder(name) && !inside.contains(' ');
        is_value.then(|| {
            format!(
                "the forms are `{{{name}}}`, `{{{name}.}}` without the extension, `{{{name}/}}` without the \
                 folder, `{{{name}/.}}` without both, and `{{{name}//}}` for the folder"
            )
        })
    }

    fn unknown_name_meaning(&self, name: &str) -> Option<String> {
        (self.values > 0 && is_identifier(name)).then(|| self.list())
    }

    /// Says which placeholders give the job's values.
    fn list(&self) -> String {
        if self.values == 0 {
            return NO_SWEEP.into();
        }
        if self.columns.is_empty() {
            return "only a --table gives names, and other values are `{}`, or `{1}`, `{2}` and so on".into();
        }
        let named: Vec<String> =
            self.columns.iter().take(MAX_COLUMNS_NAMED).map(|name| format!("`{{{name}}}`")).collect();
        let more = if self.columns.len() > MAX_COLUMNS_NAMED { " and more" } else { "" };
        format!("the columns are {}{more}", named.join(", "))
    }
}

/// A name's letters and digits, in lower case.
fn simplify(name: &str) -> String {
    name.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn position(name: &str) -> Option<usize> {
    name.parse().ok().filter(|_| !name.starts_with('+'))
}

fn is_identifier(name: &str) -> bool {
    name.trim_start_matches('#').starts_with(char::is_alphabetic)
        && name.chars().all(|character| character.is_alphanumeric() || "_-.#".contains(character))
}

/// Whether this is a shell's range, such as `{1..5}` or `{a..z}`.
fn is_range(inside: &str) -> bool {
    inside
        .split_once("..")
        .is_some_and(|(first, last)| !first.is_empty() && !last.trim_matches(['.', '/']).is_empty())
}

/// Whether the braces are within double quotes. Only the end of a very long word is looked at.
fn is_in_string(braces: &Braces) -> bool {
    const MAX_BYTES: usize = 4096;
    braces.before.bytes().rev().take(MAX_BYTES).filter(|&byte| byte == b'"').count() % 2 == 1
}
