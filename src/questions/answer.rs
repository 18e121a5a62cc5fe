//! An answer as rows under headings, and its pages as text and as JSON.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Topic;
use crate::program::SourceLine;
use crate::report::printable;
use crate::report::sources::Sources;

const SCHEMA: u32 = 1;
/// A page stays under 8 KB, with its head and its notes.
const MAX_ROW_BYTES: usize = 5000;
/// No text in a row is longer, so that any row fits on a page.
const MAX_TEXT_BYTES: usize = 400;
const QUOTE_WIDTH: usize = 140;

pub struct Answer {
    topic: Topic,
    program: PathBuf,
    summary: String,
    /// The heading of the rows that are added next.
    section: String,
    rows: Vec<Row>,
    notes: Vec<String>,
}

/// One fact. Its field names are the keys of the JSON.
#[derive(Clone, Default, Serialize)]
pub struct Row {
    pub section: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    #[serde(flatten)]
    pub line: Option<SourceLine>,
    /// The text of `line`, which is the program's and not ours.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// A line that the program printed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The value of `name` in the failing run, and in the passing one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passing: Option<String>,
}

/// A part of an answer. Its field names are the keys of the JSON.
#[derive(Serialize)]
pub struct Page {
    schema: u32,
    question: Topic,
    summary: String,
    rows: Vec<Row>,
    notes: Vec<String>,
    page: usize,
    pages: usize,
    #[serde(skip)]
    sources: Sources,
}

impl Answer {
    pub(super) fn new(topic: Topic, program: &Path) -> Self {
        Self {
            program: program.to_owned(),
            topic,
            summary: String::new(),
            section: String::new(),
            rows: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub(super) fn summarise(&mut self, summary: &str) {
        self.summary = shorten(summary);
    }

    pub(super) fn begin(&mut self, section: &str) {
        self.section = shorten(section);
    }

    pub(super) fn add(&mut self, mut row: Row) {
        let texts = [
            &mut row.output,
            &mut row.name,
            &mut row.failing,
            &mut row.passing,
        ];
        for text in texts.into_iter().flatten().chain([&mut row.text]) {
            *text = shorten(text);
        }
        if let Some(line) = &mut row.line {
            line.function = shorten(&crate::program::shorten_name(&line.function)).into();
        }
        self.rows.push(Row {
            section: self.section.clone(),
            ..row
        });
    }

    /// Adds a sentence, or a clause on what a line does.
    pub(super) fn say(&mut self, line: Option<SourceLine>, text: impl Into<String>) {
        self.add(Row {
            line,
            text: text.into(),
            ..Row::default()
        });
    }

    pub(super) fn note(&mut self, note: &str) {
        self.notes.push(shorten(note));
    }

    /// Returns a page, counted from 1, that fits as JSON or else as text.
    pub fn page(mut self, page: usize, as_json: bool) -> Result<Page, super::Error> {
        let sources = Sources::read(self.rows.iter().filter_map(|row| row.line.as_ref()));
        sources
            .warnings(&self.program)
            .iter()
            .for_each(|warning| self.note(&format!("Warning: {warning}.")));
        let (mut pages, mut used) = (vec![Vec::new()], 0);
        for mut row in std::mem::take(&mut self.rows) {
            let quote = row.line.as_ref().and_then(|line| sources.line_text(line));
            row.source = quote.map(|text| format!("{:.QUOTE_WIDTH$}", text.trim()));
            let size = match as_json {
                true => serde_json::to_string(&row).map_or(0, |json| json.len()),
                false => row.section.len() + row.lines(&sources).concat().len() + 2,
            };
            if used > 0 && used + size > MAX_ROW_BYTES {
                pages.push(Vec::new());
                used = 0;
            }
            used += size;
            pages.last_mut().expect("there is a first page").push(row);
        }
        let count = pages.len();
        let rows = pages.into_iter().nth(page.wrapping_sub(1));
        let missing =
            || super::Error::Unanswerable(format!("the pages of this answer are 1 to {count}"));
        Ok(Page {
            schema: SCHEMA,
            question: self.topic,
            summary: self.summary,
            rows: rows.ok_or_else(missing)?,
            notes: self.notes,
            pages: count,
            page,
            sources,
        })
    }
}

impl Page {
    /// Renders the page. `page_flag` is how its reader asks for another.
    pub fn text(&self, page_flag: &str) -> String {
        let (mut lines, mut section) = (vec![self.summary.clone()], "");
        for row in &self.rows {
            if row.section != section {
                section = &row.section;
                lines.extend([String::new(), format!("{section}:")]);
            }
            lines.extend(row.lines(&self.sources));
        }
        let more = (self.page < self.pages).then(|| {
            format!(
                "This is page {} of {}; {page_flag} {} goes on.",
                self.page,
                self.pages,
                self.page + 1
            )
        });
        let notes = Vec::from_iter(self.notes.iter().cloned().chain(more));
        lines.extend(
            (!notes.is_empty())
                .then(String::new)
                .into_iter()
                .chain(notes),
        );
        lines.iter().map(|line| printable(line) + "\n").collect()
    }
}

impl Row {
    fn lines(&self, sources: &Sources) -> Vec<String> {
        let value = self
            .name
            .as_ref()
            .map(|name| match (&self.failing, &self.passing) {
                (Some(failing), Some(passing)) if failing == passing => {
                    format!("{name} = {failing}  (the same when passing)")
                }
                (Some(failing), Some(passing)) => {
                    format!("{name} = {failing}  (passing: {passing})")
                }
                (Some(failing), None) => format!("{name} = {failing}"),
                (None, Some(passing)) => format!("{name}  (passing: {passing})"),
                (None, None) => name.clone(),
            });
        let place = self.line.as_ref().map(|line| sources.describe(line));
        let text = Some(self.text.clone()).filter(|text| !text.is_empty());
        let head = Vec::from_iter([place, value, text].into_iter().flatten()).join(": ");
        let quotes = [("    ", &self.source), ("  ", &self.output)].into_iter();
        let quotes =
            quotes.filter_map(|(indent, text)| Some(format!("{indent}| {}", text.as_ref()?)));
        (!head.is_empty())
            .then(|| format!("  {head}"))
            .into_iter()
            .chain(quotes)
            .collect()
    }
}

/// Cuts a text to a length that fits in a row, and blanks its control characters.
fn shorten(text: &str) -> String {
    let end = text.floor_char_boundary(MAX_TEXT_BYTES);
    printable(&text[..end]) + if end < text.len() { "..." } else { "" }
}
