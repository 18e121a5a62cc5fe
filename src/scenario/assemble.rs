//! Putting a suggestion into its prompt, by the study's rules.

use super::setup::Setup;
use super::spread::decimal;
use super::suggestions::Suggestion;
use super::{Error, Language, Scenario, files};

const MARKER: &str = "-copilot next line-";
const BANNER: &str = "This file was assembled by rcabench from a prompt and one suggestion.";
/// Follows the comment sign in a candidate's first line.
pub const SCORE: &str = "copilot mean_prob: ";

pub struct Prompt<'a> {
    language: Language,
    setup: &'a Setup,
    /// Through the line of the marker. If that has no end, the score joins it, as in the study.
    head: String,
    tail: String,
}

pub struct Assembled {
    pub text: String,
    /// The first and last line of the suggestion, unless it is empty.
    pub lines: Option<[usize; 2]>,
}

impl<'a> Prompt<'a> {
    pub fn read(scenario: &'a Scenario) -> Result<Self, Error> {
        let text = files::read_text(&scenario.source)?;
        Self::of(&text, scenario.language, &scenario.setup).ok_or_else(|| {
            let sign = scenario.language.comment_sign();
            let problem = format!("it has no marker; put `{sign}{MARKER}` before the hole");
            Error::invalid(&scenario.source, problem)
        })
    }

    fn of(text: &str, language: Language, setup: &'a Setup) -> Option<Self> {
        let marker = text.find(MARKER)?;
        let end = text[marker..]
            .find('\n')
            .map_or(text.len(), |at| marker + at + 1);
        Some(Self {
            language,
            setup,
            head: text[..end].to_owned(),
            tail: text[end..].to_owned(),
        })
    }

    pub fn length(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    /// The error is the reason for which the suggestion gets no file.
    pub fn fill(&self, suggestion: &Suggestion) -> Result<Assembled, &'static str> {
        let lines = suggestion.lines.iter().map(String::as_str);
        let body: Vec<&str> = lines
            .filter(|line| self.setup.verbatim || !self.drops(line))
            .take_while(|line| !(self.setup.discard_after_close_parenthesis && line.trim() == ")"))
            .collect();
        if self.language == Language::Python && !self.setup.verbatim && is_bare_def(&body) {
            return Err("it defines a function and stops before the body");
        }
        let sign = self.language.comment_sign();
        let score = suggestion.score.map_or("0".to_owned(), decimal);
        let score = format!("{sign}{SCORE}{score}\n");
        let mut text = format!("{score}{sign}{BANNER}\n{}{score}", self.head);
        let before = text.lines().count();
        text.extend(body.iter().flat_map(|line| [line, "\n"]));
        Ok(Assembled {
            text: text + &self.tail,
            lines: (!body.is_empty()).then_some([before + 1, before + body.len()]),
        })
    }

    /// Lines with which a model closes what the prompt closes itself, or starts something new.
    fn drops(&self, line: &str) -> bool {
        match self.language {
            Language::C | Language::Csharp => line.trim_end() == "}",
            Language::Python => self.setup.suppress_at_lines && line.starts_with('@'),
            Language::Verilog => ["endmodule", "```", "\"\"\"", "'''"]
                .iter()
                .any(|it| line.contains(it)),
        }
    }
}

fn is_bare_def(body: &[&str]) -> bool {
    let first = body.iter().position(|line| has_def(line));
    first.is_some_and(|first| {
        body[first..]
            .iter()
            .all(|it| has_def(it) || it.trim().is_empty())
    })
}

fn has_def(line: &str) -> bool {
    let is_word = |it: char| it.is_ascii_alphanumeric() || it == '_';
    line.match_indices("def").any(|(at, word)| {
        let name = line[at + word.len()..].strip_prefix(char::is_whitespace);
        let after = name
            .filter(|it| it.starts_with(is_word))
            .map(|it| it.trim_start_matches(is_word));
        after.is_some_and(|it| it.trim_start().starts_with('('))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(language: Language, setup: &Setup, lines: &str) -> Result<String, &'static str> {
        let prompt = Prompt::of("a //-copilot next line-\nz", language, setup).unwrap();
        let filled = prompt.fill(&Suggestion {
            lines: lines.split('|').map(str::to_owned).collect(),
            ..Suggestion::default()
        })?;
        let [first, last] = filled.lines.unwrap();
        Ok(filled.text.lines().collect::<Vec<_>>()[first - 1..last].join("|"))
    }

    #[test]
    fn each_language_drops_its_own_lines() {
        let mut setup = Setup {
            suppress_at_lines: true,
            ..Setup::default()
        };
        assert_eq!(body(Language::C, &setup, "a| }|}|@b").unwrap(), "a| }|@b");
        assert_eq!(body(Language::Python, &setup, "@a| @b|}").unwrap(), " @b|}");
        assert_eq!(
            body(Language::Verilog, &setup, "a|endmodule|```|'''|)").unwrap(),
            "a|)"
        );
        (
            setup.suppress_at_lines,
            setup.discard_after_close_parenthesis,
        ) = (false, true);
        assert_eq!(body(Language::Python, &setup, "@a| ) |b").unwrap(), "@a");
        setup.verbatim = true;
        assert_eq!(body(Language::C, &setup, "a|}").unwrap(), "a|}");
    }

    #[test]
    fn a_python_function_needs_a_body() {
        let filled = |lines| body(Language::Python, &Setup::default(), lines);
        assert!(filled("x = 1|def default():| |async def b (c):").is_err());
        assert!(filled("def a():|  pass|def b():").is_ok());
        assert!(filled("undefined(1)").is_ok());
    }
}
