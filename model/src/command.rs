//! A job's command, and how values get into it.
//!
//! Without a shell, a value is spliced into an argument. With one, no value is ever part of the
//! script: each is passed in a variable, and its placeholder becomes a reference to that, written
//! to suit the quotes around it. So whatever a value holds, the shell cannot read it as code.

use crate::template::{Cut, Part, Placeholder, Template};
use crate::{Sweep, Text};

#[derive(Clone, Debug)]
pub(crate) enum Command {
    Direct(Vec<Template>),
    Script(Script),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shell {
    Sh,
    Bash,
}

impl Shell {
    /// The words that come before a script.
    fn invocation(self) -> &'static [&'static str] {
        match self {
            Self::Sh => &["sh", "-c"],
            Self::Bash => &["bash", "-euo", "pipefail", "-c"],
        }
    }
}

/// A script that gets a task's values as its arguments.
#[derive(Clone, Debug)]
pub(crate) struct Script {
    shell: Shell,
    text: Text,
    values: Vec<Placeholder>,
}

impl Script {
    /// The shell's command line, up to the first value. The last word is the script's `$0`.
    fn start(&self) -> impl Iterator<Item = Text> {
        let invocation = self.shell.invocation();
        invocation.iter().map(|&word| word.into()).chain([self.text.clone(), invocation[0].into()])
    }

    /// The words of a command without a shell that does the same as this script.
    pub(crate) fn as_templates(&self, sweep: &Sweep) -> Vec<Text> {
        self.start().chain(self.values.iter().map(|value| value.spell(sweep))).collect()
    }
}

impl Command {
    /// The shell that runs the command, if it is a script.
    pub(crate) fn shell(&self) -> Option<Shell> {
        match self {
            Self::Direct(_) => None,
            Self::Script(script) => Some(script.shell),
        }
    }

    pub(crate) fn new(mut words: Vec<Template>, shell: Option<Shell>, sweep: &Sweep) -> Self {
        if words.iter().all(|word| word.placeholders().next().is_none()) && sweep.fields().next().is_some() {
            if shell.is_some()
                && let Some(Part::Literal(end)) = words.last_mut().and_then(|word| word.0.last_mut())
            {
                // After a line end, the values would be a command of their own.
                end.truncate(end.trim_ascii_end().len());
            }
            words.push(Template(vec![Part::Value(Placeholder::All(Cut::Whole))]));
        }
        match shell {
            Some(shell) => Self::script(shell, &words, sweep),
            None => Self::Direct(words),
        }
    }

    fn script(shell: Shell, words: &[Template], sweep: &Sweep) -> Self {
        let has_values = words.iter().any(|word| word.placeholders().next().is_some());
        let mut body = ScriptWriter { is_bash: shell == Shell::Bash, has_values, ..ScriptWriter::default() };
        let mut values: Vec<Placeholder> = Vec::new();
        for (position, word) in words.iter().enumerate() {
            if position > 0 {
                body.push(b" ");
            }
            for part in &word.0 {
                let singles = match part {
                    Part::Literal(literal) => {
                        body.push(literal);
                        continue;
                    }
                    Part::Value(Placeholder::All(cut)) => {
                        sweep.fields().map(|field| Placeholder::One(field, *cut)).collect()
                    }
                    Part::Value(single) => vec![single.clone()],
                };
                for (position, single) in singles.into_iter().enumerate() {
                    if position > 0 {
                        body.push(b" ");
                    }
                    let known = values.iter().position(|value| *value == single);
                    body.refer_to(known.unwrap_or(values.len()) + 1);
                    values.extend(known.is_none().then_some(single));
                }
            }
        }
        // Functions and `set` change the positional parameters, so they are saved first.
        let saves: String =
            (1..=values.len()).map(|number| format!("troc_{number}=${{{number}}}; ")).collect();
        let prelude = if saves.is_empty() { saves } else { saves + "set --; " };
        Self::Script(Script { shell, text: Text([prelude.into_bytes(), body.text].concat()), values })
    }

    /// Which of a task's arguments is the script, if there is one.
    pub(crate) fn script_position(&self) -> Option<usize> {
        match self {
            Self::Direct(_) => None,
            Self::Script(script) => Some(script.shell.invocation().len()),
        }
    }

    /// The program and arguments of the task with this index.
    pub(crate) fn expand(&self, sweep: &Sweep, index: u64) -> Vec<Text> {
        match self {
            Self::Direct(words) => {
                words.iter().flat_map(|word| word.expand(sweep, index, |value| value)).collect()
            }
            Self::Script(script) => script
                .start()
                .chain(script.values.iter().flat_map(|value| value.values(sweep, index)))
                .collect(),
        }
    }
}

/// What the shell is reading at some point of a script.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Context {
    SingleQuotes,
    /// Inside bash's `$'`, where a backslash escapes.
    DollarQuotes,
    DoubleQuotes,
    Backticks,
    Parentheses,
    /// Inside `$((`, or parentheses within that. Quotes are not allowed there.
    Arithmetic,
    Comment,
    /// The body of a here-document, with the word that ends it.
    Document(Vec<u8>),
    /// The same, where that word was quoted. The shell would expand no reference in such a body. So the quotes
    /// are taken off the word, and the body is escaped instead.
    QuotedDocument(Vec<u8>),
}

/// A script being written, with enough knowledge of its quoting to place a reference.
#[derive(Default)]
struct ScriptWriter {
    is_bash: bool,
    has_values: bool,
    text: Vec<u8>,
    nesting: Vec<Context>,
    escaped: bool,
    /// Where the word after a `<<` on this line starts.
    document_word: Option<usize>,
}

impl ScriptWriter {
    fn push(&mut self, literal: &[u8]) {
        for &byte in literal {
            if matches!(self.nesting.last(), Some(Context::QuotedDocument(_))) && byte != b'\n' {
                self.text.extend(b"\\$`".contains(&byte).then_some(b'\\'));
            } else if !std::mem::take(&mut self.escaped) {
                self.read(byte);
            }
            self.text.push(byte);
        }
    }

    fn read(&mut self, byte: u8) {
        use Context::{
            Arithmetic, Backticks, Comment, Document, DollarQuotes, DoubleQuotes, Parentheses,
            QuotedDocument, SingleQuotes,
        };
        let before = |suffix: &[u8]| self.text.ends_with(suffix);
        let starts_word = self.text.last().is_none_or(|last| b" \t\n;&|(".contains(last));
        match (self.nesting.last(), byte) {
            (Some(SingleQuotes | DollarQuotes), b'\'')
            | (Some(Comment), b'\n')
            | (Some(DoubleQuotes), b'"')
            | (Some(Backticks), b'`')
            | (Some(Parentheses | Arithmetic), b')') => drop(self.nesting.pop()),
            (Some(SingleQuotes | Comment), _) => {}
            (Some(Document(end) | QuotedDocument(end)), b'\n') => {
                let line = self.text.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
                if line.trim_ascii_start() == end {
                    self.nesting.pop();
                }
            }
            (_, b'\\') => self.escaped = true,
            (Some(DollarQuotes), _) => {}
            (_, b'`') => self.nesting.push(Backticks),
            (_, b'(') if before(b"$") => self.nesting.push(Parentheses),
            (Some(DoubleQuotes | Document(_)), _) => {}
            (Some(Arithmetic), b'(') => self.nesting.push(Arithmetic),
            (Some(Arithmetic), _) => {}
            (_, b'(') if before(b"$(") || (self.is_bash && before(b"(")) => self.nesting.push(Arithmetic),
            (_, b'(') => self.nesting.push(Parentheses),
            (_, b'\'') if self.is_bash && before(b"$") => self.nesting.push(DollarQuotes),
            (_, b'\'') => self.nesting.push(SingleQuotes),
            (_, b'"') => self.nesting.push(DoubleQuotes),
            (_, b'#') if starts_word => self.nesting.push(Comment),
            // `<<<` is followed by a word, and not by a document.
            (_, b'<') if self.is_bash && before(b"<<") => self.document_word = None,
            (_, b'<') if before(b"<") => self.document_word = Some(self.text.len() + 1),
            (_, b'\n') => {
                if let Some(start) = self.document_word.take() {
                    self.begin_document(start);
                }
            }
            _ => {}
        }
    }

    /// Begins the body of the here-document whose `<<` ends at `start`.
    fn begin_document(&mut self, mut start: usize) {
        start += usize::from(self.text.get(start) == Some(&b'-'));
        start = self.text.len() - self.text[start..].trim_ascii_start().len();
        let length = self.text[start..].iter().take_while(|byte| !b" \t;&|<>)".contains(byte)).count();
        let typed = &self.text[start..start + length];
        let word: Vec<u8> = typed.iter().copied().filter(|byte| !b"'\"\\".contains(byte)).collect();
        let needs_no_quotes = word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_.!".contains(byte));
        let has_all_quotes = typed.iter().filter(|byte| b"'\"".contains(byte)).count() % 2 == 0;
        if self.has_values && (1..length).contains(&word.len()) && needs_no_quotes && has_all_quotes {
            self.text.splice(start..start + length, word.iter().copied());
            self.nesting.push(Context::QuotedDocument(word));
        } else {
            self.nesting.push(Context::Document(word));
        }
    }

    fn refer_to(&mut self, number: usize) {
        if std::mem::take(&mut self.escaped) {
            // The backslash was meant for the value, and must not swallow the reference's quote.
            self.text.push(b'\\');
        }
        let (open, close) = match self.nesting.last() {
            Some(Context::SingleQuotes) => ("'\"", "\"'"),
            Some(Context::DollarQuotes) => ("'\"", "\"$'"),
            Some(
                Context::DoubleQuotes
                | Context::Arithmetic
                | Context::Document(_)
                | Context::QuotedDocument(_),
            ) => ("", ""),
            _ => ("\"", "\""),
        };
        self.text.extend(format!("{open}${{troc_{number}}}{close}").bytes());
    }
}
