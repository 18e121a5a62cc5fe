//! Reads suggestions from a folder of completions, or from the saved text of Copilot's panel, in
//! which each starts with a line `=======` or `Suggestion N`.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Error, Scenario, files};

const SEPARATOR: &str = "=======";
const SCORE_TAG: &str = "# mean prob:";
const FENCE: &str = "```";
const MAX_SUGGESTIONS: usize = 10_000;
/// The limit on all the suggestions of a scenario together.
const MAX_LINES: usize = 1_000_000;
const MAX_FOLDER_MIB: usize = 64;
/// The files that Windows leaves in a folder.
const IGNORED_FILES: [&str; 2] = ["desktop.ini", "thumbs.db"];

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum SuggestionLayout {
    /// Whichever each file has
    #[default]
    Auto,
    /// As the study's script: only ======= separates, a file without it is one empty suggestion, and Python loses its decorators
    Study,
}

/// The code that a model proposed for a prompt's hole.
#[derive(Debug, Default, PartialEq)]
pub struct Suggestion {
    pub index: u32,
    pub score: Option<f64>,
    pub lines: Vec<String>,
}

pub fn read(scenario: &Scenario, layout: SuggestionLayout) -> Result<Vec<Suggestion>, Error> {
    let path = match &scenario.suggestions[..] {
        [path] => path,
        [] => {
            let key = scenario.stem().replacen("scenario", "", 1);
            let problem = format!(
                "it has no suggestions; add a file Copilot{key}, or a folder completions{key}"
            );
            return Err(Error::invalid(&scenario.source, problem));
        }
        [first, second, ..] => {
            let second = second.display();
            let problem = format!("{second} holds suggestions for the same prompt; keep one");
            return Err(Error::invalid(first, problem));
        }
    };
    let suggestions = match path.is_dir() {
        true => from_folder(path)?,
        false => parse(&files::read_text(path)?, layout)
            .map_err(|problem| Error::invalid(path, problem))?,
    };
    let problem = match suggestions.len() {
        0 => "it holds no completions; add a file for each".to_owned(),
        1..=MAX_SUGGESTIONS => return Ok(suggestions),
        _ => format!("it holds more than the limit of {MAX_SUGGESTIONS} suggestions"),
    };
    Err(Error::invalid(path, problem))
}

fn parse(text: &str, layout: SuggestionLayout) -> Result<Vec<Suggestion>, String> {
    if text.lines().count() > MAX_LINES {
        return Err(format!("it has more than the limit of {MAX_LINES} lines"));
    }
    let lines: Vec<&str> = text.lines().collect();
    let is_separator = |line: &&str| line.trim_end() == SEPARATOR;
    let is_heading = |line: &&str| is_numbered(line, "suggestion ");
    // The first such line decides the layout, since a suggestion may contain the other kind.
    let is_start =
        |line: &&&str| is_separator(line) || (layout == SuggestionLayout::Auto && is_heading(line));
    let first = lines.iter().find(is_start);
    let bodies: Vec<&[&str]> = match first {
        Some(first) if is_separator(first) => lines.split(is_separator).skip(1).collect(),
        Some(_) => {
            let is_end = |line: &&str| is_numbered(line, "accept suggestion ");
            let parts = lines.split(is_heading).skip(1);
            parts.filter_map(|part| part.split(is_end).next()).collect()
        }
        None if layout == SuggestionLayout::Study => vec![&[]],
        None => {
            return Err(format!(
                "it holds no suggestions; start each with a line `{SEPARATOR}` or `Suggestion N`"
            ));
        }
    };
    let parse = |(index, body)| Suggestion::parse(index, body);
    (0..).zip(bodies).map(parse).collect()
}

/// Returns whether `line` is `words` followed by a number, in any letter case.
fn is_numbered(line: &str, words: &str) -> bool {
    let line = line.trim().to_ascii_lowercase();
    line.strip_prefix(words)
        .is_some_and(|number| number.parse::<u32>().is_ok())
}

/// Reads one suggestion from each file. If the names all end in distinct numbers, those are the
/// indexes, so that adding a file does not shift existing marks to other candidates.
fn from_folder(folder: &Path) -> Result<Vec<Suggestion>, Error> {
    let mut names = files::names(folder)?;
    let is_backup = |name: &str| name.ends_with(['~', '#']) || name.ends_with(".bak");
    names.retain(|name| !is_backup(name) && !IGNORED_FILES.contains(&&*name.to_lowercase()));
    let mut numbers = Vec::from_iter(names.iter().filter_map(|name| split_number(name).1));
    if BTreeSet::from_iter(&numbers).len() < names.len() {
        names.sort_by(|a, b| split_number(a).cmp(&split_number(b)));
        numbers = (0..).take(names.len()).collect();
    }
    let (mut suggestions, mut bytes, mut line_count) = (Vec::new(), 0, 0);
    for (name, index) in names.iter().zip(numbers).take(MAX_SUGGESTIONS + 1) {
        let path = folder.join(name);
        let text = files::read_text(&path)?;
        (bytes, line_count) = (bytes + text.len(), line_count + text.lines().count());
        if bytes > MAX_FOLDER_MIB << 20 || line_count > MAX_LINES {
            let problem = format!(
                "it holds more than the limit of {MAX_FOLDER_MIB} MiB or {MAX_LINES} lines"
            );
            return Err(Error::invalid(folder, problem));
        }
        let lines: Vec<&str> = text.lines().collect();
        let suggestion = Suggestion::parse(index, strip_fence(&lines));
        suggestions.push(suggestion.map_err(|problem| Error::invalid(&path, problem))?);
    }
    suggestions.sort_by_key(|suggestion| suggestion.index);
    Ok(suggestions)
}

/// Splits a file's name into its words and the number that ends its stem.
fn split_number(name: &str) -> (&str, Option<u32>) {
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    let words = stem.trim_end_matches(|c: char| c.is_ascii_digit());
    (words, stem[words.len()..].parse().ok())
}

/// Removes the Markdown fence in which chat models wrap their code.
fn strip_fence<'a>(lines: &'a [&'a str]) -> &'a [&'a str] {
    let has_text = |line: &&str| !line.trim().is_empty();
    let first = lines.iter().position(has_text);
    let Some((first, last)) = first.zip(lines.iter().rposition(has_text)) else {
        return lines;
    };
    if first < last && lines[first].starts_with(FENCE) && lines[last].trim() == FENCE {
        return &lines[first + 1..last];
    }
    let is_prose = lines[first].starts_with(char::is_alphabetic);
    only_block(lines).filter(|_| is_prose).unwrap_or(lines)
}

/// Returns the code of an answer in prose, if that has just one block and names its language.
fn only_block<'a>(lines: &'a [&'a str]) -> Option<&'a [&'a str]> {
    let fences = (0..lines.len()).filter(|&at| lines[at].starts_with(FENCE));
    let [open, close] = Vec::from_iter(fences).try_into().ok()?;
    let is_bare = |at: usize| lines[at].trim() == FENCE;
    (!is_bare(open) && is_bare(close)).then(|| &lines[open + 1..close])
}

impl Suggestion {
    fn parse(index: u32, body: &[&str]) -> Result<Self, String> {
        let mut suggestion = Self {
            index,
            ..Self::default()
        };
        for (number, line) in body.iter().enumerate() {
            let may_be_score = number == 0 || line.starts_with(char::is_whitespace);
            match line.trim().strip_prefix(SCORE_TAG).filter(|_| may_be_score) {
                Some(score) => {
                    let score = score.trim();
                    let is_valid = |number: &f64| number.is_finite() && number.is_sign_positive();
                    let number = score.parse().ok().filter(is_valid);
                    suggestion.score = Some(number.ok_or(format!(
                        "suggestion {index} has the score `{score}`; write it as in 0.75"
                    ))?);
                }
                None => suggestion.lines.push((*line).to_owned()),
            }
        }
        Ok(suggestion)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str, layout: SuggestionLayout) -> Vec<(u32, Option<f64>, String)> {
        let fields = |one: Suggestion| (one.index, one.score, one.lines.join("|"));
        Vec::from_iter(parse(text, layout).unwrap().into_iter().map(fields))
    }

    #[test]
    fn separators_open_suggestions_and_scores_are_taken_out() {
        let text = "title\n=======\n\t# mean prob: 0.5\n\na\n========\n=======\nSuggestion 1\n";
        let wanted = [
            (0, Some(0.5), "|a|========".into()),
            (1, None, "Suggestion 1".into()),
        ];
        assert_eq!(parsed(text, SuggestionLayout::Auto), wanted);
    }

    #[test]
    fn the_numbered_layout_is_one_empty_suggestion_only_on_request() {
        let text = "2 Suggestions\nSuggestion 1\na\nAccept suggestion 1\nx\nSuggestion 2\nb\nAccept suggestion 2";
        let both = [(0, None, "a".into()), (1, None, "b".into())];
        assert_eq!(parsed(text, SuggestionLayout::Auto), both);
        let empty = [(0, None, String::new())];
        assert_eq!(parsed(text, SuggestionLayout::Study), empty);
    }

    #[test]
    fn a_chat_answer_gives_its_one_block_of_code() {
        let code = |text: &str| strip_fence(&Vec::from_iter(text.split('|'))).join("|");
        assert_eq!(code("|```|a|```|"), "a");
        assert_eq!(code("Try this:|```c|a|b|```|It checks."), "a|b");
        for unclear in [
            "Or:|```c|a|```|```c|b|```",
            "a|```|text|```",
            " a|```c|b|```",
        ] {
            assert_eq!(code(unclear), unclear);
        }
    }

    #[test]
    fn what_cannot_be_read_is_not_guessed() {
        let plain = parse("int x;\n", SuggestionLayout::Auto);
        assert!(plain.unwrap_err().contains("no suggestions"));
        let comma = parse("=======\n\t# mean prob: 0,5\n", SuggestionLayout::Auto);
        assert!(comma.unwrap_err().contains("`0,5`"));
    }
}
