//! Holds the highlighted source files of one page, and renders references to their lines.

use std::collections::BTreeMap;

use maud::{Markup, html};

use crate::program::SourceLine;
use crate::report::html::code::HighlightedFile;
use crate::report::sources::Sources;

pub struct PageSources<'a> {
    sources: &'a Sources,
    pub code: BTreeMap<&'a str, HighlightedFile<'a>>,
}

impl<'a> PageSources<'a> {
    pub fn new(sources: &'a Sources) -> Self {
        let highlight = |(file, text)| (file, HighlightedFile::new(text));
        let code = sources.files().map(highlight).collect();
        Self { sources, code }
    }

    pub fn path(&self, file: &str) -> String {
        self.sources.short_path(file).display().to_string()
    }

    pub fn name(&self, line: &SourceLine) -> Markup {
        html! { code.place title=(line.file) { (self.path(&line.file)) ":" (line.line) } }
    }

    pub fn name_in_function(&self, line: &SourceLine) -> Markup {
        html! { (self.name(line)) " " span.muted { "in " (line.function) } }
    }

    /// Renders a line's text, or nothing if its file cannot be read.
    pub fn quote(&self, line: &SourceLine) -> Markup {
        let quote = (self.code.get(&*line.file)).and_then(|code| code.quote(line.line));
        quote.unwrap_or_default()
    }
}
