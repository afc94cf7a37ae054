//! Splitting a command into words, and judging which of them are in a language that has braces of its own.

use troc_model::Text;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ksh"];
/// Programs that take a program as their first argument, which is mostly in braces.
const FILTERS: [&str; 8] = ["awk", "gawk", "mawk", "bioawk", "jq", "gojq", "yq", "mlr"];
/// Programs that fill in `{}` themselves.
const FINDERS: [&str; 4] = ["find", "xargs", "fd", "fdfind"];
/// Programs in whose arguments `a{3}` is a regular expression.
const MATCHERS: [&str; 7] = ["grep", "egrep", "zgrep", "rg", "sed", "perl", "cutadapt"];
const CODE_CHARACTERS: [char; 10] = ['(', ')', '[', ']', ';', '|', '\\', '"', '\'', '$'];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Language {
    /// A path, an option or prose. Braces are rare in it.
    Plain,
    /// Some program's code, or a regular expression.
    Code,
    /// Code in which braces are expected, as for awk, jq or GNU parallel.
    Filter,
}

pub(super) struct Word {
    pub(super) text: String,
    pub(super) language: Language,
    /// Whether it comes after a program such as `find`, which fills in `{}` itself.
    pub(super) is_for_finder: bool,
    /// Whether it comes after a program that takes regular expressions.
    pub(super) is_for_matcher: bool,
}

impl Word {
    pub(super) fn path(path: &Text) -> Self {
        Self {
            text: path.to_string(),
            language: Language::Plain,
            is_for_finder: false,
            is_for_matcher: false,
        }
    }
}

/// Gives the words that have braces. A script, also one after `sh -c`, is split as a shell would split it.
pub(super) fn of_command(command: &[Text], is_script: bool) -> Vec<Word> {
    let command: Vec<String> = command.iter().map(Text::to_string).collect();
    let mut reader = Reader::default();
    if is_script {
        reader.read_script(&command.join(" "));
    } else {
        reader.read_words(&command);
    }
    reader.words
}

/// Joins the words into which spaces have split one pair of braces, as in `{{ sample }}`.
fn rejoin_braces(mut words: &[String]) -> Vec<String> {
    const MAX_WORDS_IN_BRACES: usize = 6;
    let mut joined = Vec::new();
    while let [first, rest @ ..] = words {
        let is_open = first.rfind('{') > first.rfind('}');
        let next_brace = rest.iter().take(MAX_WORDS_IN_BRACES).position(|word| word.contains(['{', '}']));
        let last =
            next_brace.filter(|&index| is_open && !rest[index].contains('{')).map_or(0, |index| index + 1);
        joined.push(words[..=last].join(" "));
        words = &words[last + 1..];
    }
    joined
}

/// Goes through a command, and remembers which programs it has passed.
#[derive(Default)]
struct Reader {
    words: Vec<Word>,
    awaits_filter: bool,
    has_finder: bool,
    has_matcher: bool,
    has_parallel: bool,
}

impl Reader {
    fn read_script(&mut self, script: &str) {
        match shlex::split(script) {
            Some(words) => self.read_words(&rejoin_braces(&words)),
            None => self.add(script, Language::Code),
        }
    }

    fn read_words(&mut self, words: &[String]) {
        let mut has_shell = false;
        let mut awaits_script = false;
        for word in words {
            if std::mem::take(&mut awaits_script) {
                has_shell = false;
                self.read_script(word);
                continue;
            }
            awaits_script =
                has_shell && word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
            self.read_word(word);
            let program = word.rsplit(['/', '|', ';', '(', '`', '&']).next().unwrap_or_default();
            has_shell |= SHELLS.contains(&program);
            self.awaits_filter |= FILTERS.contains(&program);
            self.has_finder |= FINDERS.contains(&program);
            self.has_matcher |= MATCHERS.contains(&program);
            self.has_parallel |= program == "parallel";
        }
    }

    fn read_word(&mut self, word: &str) {
        // A shell's `;` and `)` need no space before them.
        let is_code = word.trim_end_matches([';', ')']).contains(CODE_CHARACTERS);
        let is_filter =
            self.awaits_filter && (word.starts_with(['{', '.']) || (is_code && word.contains('{')));
        self.awaits_filter &= !is_filter;
        let language = match (is_filter || self.has_parallel, is_code) {
            (true, _) => Language::Filter,
            (false, true) => Language::Code,
            (false, false) => Language::Plain,
        };
        self.add(word, language);
    }

    fn add(&mut self, text: &str, language: Language) {
        if text.contains('{') {
            let (is_for_finder, is_for_matcher) = (self.has_finder, self.has_matcher);
            self.words.push(Word { text: text.into(), language, is_for_finder, is_for_matcher });
        }
    }
}
