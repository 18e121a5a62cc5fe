//! Holds the highlighted source files of one page, and renders references to their lines.

use std::collections::BTreeMap;

use maud::{Markup, html};

use crate::program::SourceLine;
use crate::report::html::code::HighlightedFile;
use crate::report::sources::Sources;

pub struct PageSources<'a> {
    sources: &'a Sources,
    code: BTreeMap<&'a str, Option<HighlightedFile<'a>>>,
}

impl<'a> PageSources<'a> {
    pub fn new(sources: &'a Sources, mentioned: &'a [SourceLine]) -> Self {
        let mut code = BTreeMap::new();
        for SourceLine { file, .. } in mentioned {
            (code.entry(&**file))
                .or_insert_with(|| sources.file_text(file).map(HighlightedFile::new));
        }
        Self { sources, code }
    }

    pub fn code(&self, file: &str) -> Option<&HighlightedFile<'a>> {
        self.code.get(file)?.as_ref()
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
        let quote = self.code(&line.file).and_then(|code| code.quote(line.line));
        quote.unwrap_or_default()
    }
}
