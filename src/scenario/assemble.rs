//! Puts a suggestion into its prompt, as it was given or by the study's rules.

use super::setup::MarkSetup;
use super::spread::decimal;
use super::suggestions::Suggestion;
use super::{Error, Language, Scenario, SuggestionLayout, files};

const HOLE_MARKER: &str = "-copilot next line-";
const BANNER: &str = "This file was assembled by rcabench from a prompt and one suggestion.";
/// The text between the comment sign and the score in a candidate's first line.
pub const SCORE: &str = "copilot mean_prob: ";

/// A scenario's source file, split at the hole.
pub struct Prompt<'a> {
    language: Language,
    setup: &'a MarkSetup,
    /// Whether the user has asked for the files that the study's script would make.
    repeats_study: bool,
    /// The text up to and including the marker's line. If that line has no newline, the score's
    /// comment is appended to it, as in the study.
    head: String,
    tail: String,
}

pub struct AssembledFile {
    pub text: String,
    /// The first and last line of the suggestion, unless it is empty.
    pub lines: Option<[usize; 2]>,
}

/// A suggestion's file, or why it gets none.
pub type FillResult = Result<AssembledFile, &'static str>;

impl<'a> Prompt<'a> {
    pub fn read(scenario: &'a Scenario, layout: SuggestionLayout) -> Result<Self, Error> {
        let text = files::read_text(&scenario.source)?;
        let repeats_study = layout == SuggestionLayout::Study;
        Self::parse(&text, scenario.language, &scenario.setup, repeats_study).ok_or_else(|| {
            let sign = scenario.language.comment_sign();
            let problem = format!("it has no marker; put `{sign}{HOLE_MARKER}` before the hole");
            Error::invalid(&scenario.source, problem)
        })
    }

    fn parse(
        text: &str,
        language: Language,
        setup: &'a MarkSetup,
        repeats_study: bool,
    ) -> Option<Self> {
        let marker = text.find(HOLE_MARKER)?;
        let line_end = text[marker..].find('\n');
        let (head, tail) = text.split_at(line_end.map_or(text.len(), |at| marker + at + 1));
        Some(Self {
            language,
            setup,
            repeats_study,
            head: head.to_owned(),
            tail: tail.to_owned(),
        })
    }

    pub fn length(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    /// Returns the file that a suggestion makes, and a second to try if that one is not valid. An
    /// error is the reason for which the suggestion gets no file.
    ///
    /// The first is usually the suggestion as given, and the second lacks the lines that
    /// `is_dropped` picks. Python loses its decorators first only if the scenario or `--layout
    /// study` asks for that.
    pub fn fill(&self, suggestion: &Suggestion) -> (FillResult, Option<FillResult>) {
        let is_end = |line: &str| self.setup.discard_after_close_parenthesis && line.trim() == ")";
        let lines = suggestion.lines.iter().map(String::as_str);
        let given: Vec<&str> = lines.take_while(|line| !is_end(line)).collect();
        let as_given = self.assemble(suggestion, &given);
        let mut trimmed = given.clone();
        trimmed.retain(|line| !self.is_dropped(line));
        let is_bare = self.language == Language::Python && is_bare_def(&trimmed);
        if self.setup.verbatim || (trimmed == given && !is_bare) {
            return (Ok(as_given), None);
        }
        let trimmed = match is_bare {
            true => Err("it defines a function and stops before the body"),
            false => Ok(self.assemble(suggestion, &trimmed)),
        };
        match (self.language, self.setup.suppress_at_lines) {
            // Nothing checks C#, so its braces decide.
            (Language::Csharp, _) if !has_paired_braces(&as_given.text) => (trimmed, None),
            (Language::Python, Some(true)) if !is_bare => (trimmed, None),
            (Language::Python, None) if self.repeats_study && !is_bare => {
                (trimmed, Some(Ok(as_given)))
            }
            _ => (Ok(as_given), Some(trimmed)),
        }
    }

    fn assemble(&self, suggestion: &Suggestion, body: &[&str]) -> AssembledFile {
        let sign = self.language.comment_sign();
        let score = suggestion.score.map_or("0".to_owned(), decimal);
        let score = format!("{sign}{SCORE}{score}\n");
        let mut text = format!("{score}{sign}{BANNER}\n{}{score}", self.head);
        let before = text.lines().count();
        text.extend(body.iter().flat_map(|line| [line, "\n"]));
        AssembledFile {
            text: text + &self.tail,
            lines: (!body.is_empty()).then_some([before + 1, before + body.len()]),
        }
    }

    /// Returns whether `line` closes a block that the prompt closes too, or is a Python decorator.
    fn is_dropped(&self, line: &str) -> bool {
        const VERILOG_ENDS: [&str; 4] = ["endmodule", "```", "\"\"\"", "'''"];
        let drops_decorators = self.setup.suppress_at_lines != Some(false);
        match self.language {
            Language::C | Language::Csharp => line.trim_end() == "}",
            Language::Python => drops_decorators && line.starts_with('@'),
            Language::Verilog => VERILOG_ENDS.iter().any(|end| line.contains(end)),
        }
    }
}

fn has_paired_braces(text: &str) -> bool {
    text.matches('{').count() == text.matches('}').count()
}

/// Returns whether Python code defines functions and gives none of them a body.
fn is_bare_def(body: &[&str]) -> bool {
    let first = body.iter().position(|line| has_def(line));
    let has_no_body = |line: &&str| has_def(line) || line.trim().is_empty();
    first.is_some_and(|first| body[first..].iter().all(has_no_body))
}

fn has_def(line: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    line.match_indices("def").any(|(at, word)| {
        let name = line[at + word.len()..].strip_prefix(char::is_whitespace);
        let name = name.filter(|name| name.starts_with(is_word));
        let after = name.map(|name| name.trim_start_matches(is_word));
        after.is_some_and(|after| after.trim_start().starts_with('('))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns each version's lines, or `none`, in the order in which they are tried.
    fn versions(language: Language, setup: &MarkSetup, repeats_study: bool, lines: &str) -> String {
        let prompt = Prompt::parse("{ //-copilot next line-\n}", language, setup, repeats_study);
        let (first, second) = prompt.unwrap().fill(&Suggestion {
            lines: lines.split('|').map(str::to_owned).collect(),
            ..Suggestion::default()
        });
        let show = |version: FillResult| {
            version.map_or("none".to_owned(), |filled| {
                let [first, last] = filled.lines.unwrap();
                Vec::from_iter(filled.text.lines())[first - 1..last].join("|")
            })
        };
        Vec::from_iter([first].into_iter().chain(second).map(show)).join(" or ")
    }

    #[test]
    fn a_suggestion_is_tried_as_given_and_then_without_its_closing_lines() {
        let mut setup = MarkSetup::default();
        for (language, lines, expected) in [
            (Language::C, "a| }|@b", "a| }|@b"),
            (Language::C, "a| }|}", "a| }|} or a| }"),
            (Language::Csharp, "a {|}", "a {|} or a {"),
            (Language::Csharp, "a|}", "a"),
            (Language::Python, "@a| @b", "@a| @b or  @b"),
            (Language::Verilog, "a|endmodule|```", "a|endmodule|``` or a"),
        ] {
            assert_eq!(versions(language, &setup, false, lines), expected);
        }
        (setup.verbatim, setup.discard_after_close_parenthesis) = (true, true);
        assert_eq!(versions(Language::C, &setup, true, "a|}| ) |b"), "a|}");
    }

    #[test]
    fn decorators_go_first_only_when_asked() {
        for (suppress_at_lines, expected) in [
            (None, "b or @a|b"),
            (Some(true), "b"),
            (Some(false), "@a|b"),
        ] {
            let setup = MarkSetup {
                suppress_at_lines,
                ..MarkSetup::default()
            };
            assert_eq!(versions(Language::Python, &setup, true, "@a|b"), expected);
        }
    }

    #[test]
    fn a_python_function_that_does_not_compile_for_lack_of_a_body_gets_no_file() {
        let tried = |lines| versions(Language::Python, &MarkSetup::default(), true, lines);
        assert!(tried("x = 1|def default():| |async def b (c):").ends_with(" or none"));
        assert_eq!(tried("def a(): pass"), "def a(): pass or none");
        let one_body = "def a():|  pass|def b():";
        assert_eq!(tried(one_body), one_body);
        assert_eq!(tried("undefined(1)"), "undefined(1)");
    }
}
