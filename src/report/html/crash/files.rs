//! Links the source lines that a page names to a listing at its end, which has every one of them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use crate::program::{SourceLine, shorten_name};
use crate::report::count;
use crate::report::html::code::{HighlightedFile, LineMark};
use crate::report::html::{Section, prose_with};
use crate::report::sources::Sources;

/// The lines of context on either side of a named line.
const CONTEXT: u32 = 4;

pub struct PageSources<'a> {
    sources: &'a Sources,
    pub code: BTreeMap<&'a str, HighlightedFile<'a>>,
    /// The lines that have been linked so far, by file, in the order of the files' first links.
    linked: RefCell<Vec<(&'a str, BTreeSet<u32>)>>,
}

impl<'a> PageSources<'a> {
    pub fn new(sources: &'a Sources) -> Self {
        let highlight = |(file, text)| (file, HighlightedFile::new(text));
        Self {
            sources,
            code: sources.files().map(highlight).collect(),
            linked: RefCell::default(),
        }
    }

    fn path(&self, file: &str) -> String {
        self.sources.short_path(file).display().to_string()
    }

    /// Renders `text` as a link to a line, unless that cannot be read.
    fn link(&self, file: &str, line: u32, text: Markup) -> Markup {
        let readable = self.code.get_key_value(file);
        let Some((&file, _)) = readable.filter(|(_, code)| code.has_line(line)) else {
            return text;
        };
        let mut linked = self.linked.borrow_mut();
        let known = linked.iter().position(|(known, _)| *known == file);
        let index = known.unwrap_or_else(|| {
            linked.push((file, BTreeSet::new()));
            linked.len() - 1
        });
        linked[index].1.insert(line);
        html! { a.line href={ "#" (anchor(index, line)) } { (text) } }
    }

    pub fn name(&self, line: &SourceLine) -> Markup {
        let name =
            html! { code.place title=(line.file) { (self.path(&line.file)) ":" (line.line) } };
        self.link(&line.file, line.line, name)
    }

    pub fn name_in_function(&self, line: &SourceLine) -> Markup {
        html! { (self.name(line)) " " span.muted { "in " (function(&line.function)) } }
    }

    /// Renders a sentence in which each `FILE:LINE` is a link. Of several files of one name, it
    /// means that of the line that it is `about`.
    pub fn prose(&self, sentence: &str, about: Option<&SourceLine>) -> Markup {
        prose_with(sentence, |words| {
            let (mut pieces, mut done) = (Vec::new(), 0);
            for (colon, _) in words.match_indices(':') {
                let digits = words[colon + 1..]
                    .split(|c: char| !c.is_ascii_digit())
                    .next();
                let digits = digits.unwrap_or_default();
                if let Ok(line) = digits.parse()
                    && let Some(file) = self.file_named_at_end(&words[done..colon], line, about)
                {
                    let start = colon - file_name(file).len();
                    let end = colon + 1 + digits.len();
                    let link = self.link(file, line, html! { (&words[start..end]) });
                    pieces.push(html! { (&words[done..start]) (link) });
                    done = end;
                }
            }
            html! { @for piece in pieces { (piece) } (&words[done..]) }
        })
    }

    /// Returns the file with this `line` whose name ends `words`, if it is clear which that is.
    fn file_named_at_end(
        &self,
        words: &str,
        line: u32,
        about: Option<&SourceLine>,
    ) -> Option<&'a str> {
        let is_named = |file: &&str| {
            let before = words.strip_suffix(file_name(file));
            before.is_some_and(|before| before.is_empty() || before.ends_with([' ', '(', '/']))
                && self.code[file].has_line(line)
        };
        let files = Vec::from_iter(self.code.keys().copied().filter(is_named));
        let about = about.filter(|about| about.line == line);
        let is_subject = |file: &&str| about.is_some_and(|about| *about.file == **file);
        match files[..] {
            [only] => Some(only),
            _ => files.into_iter().find(is_subject),
        }
    }

    /// Renders a line's text, or nothing if its file cannot be read.
    pub fn quote(&self, line: &SourceLine) -> Markup {
        let quote = (self.code.get(&*line.file)).and_then(|code| code.quote(line.line));
        quote.unwrap_or_default()
    }

    /// Renders the section that the links lead to, so it must be the last part to be rendered.
    pub fn source_section(
        &self,
        note: &str,
        mark: impl Fn(&str, u32) -> LineMark,
    ) -> Option<Section> {
        let linked = self.linked.take();
        let body = html! {
            p.note { (note) }
            @for (index, (file, lines)) in linked.iter().enumerate() {
                @let mark = |line| Some(LineMark {
                    id: lines.contains(&line).then(|| anchor(index, line)),
                    ..mark(file, line)
                });
                div.file {
                    h3 { code { (self.path(file)) } " " small.muted { (count(lines.len(), "line")) } }
                    (self.code[file].listing(lines.iter().copied(), CONTEXT, mark).unwrap_or_default())
                }
            }
        };
        (!linked.is_empty()).then(|| Section::new("Source", "Source", body))
    }
}

/// Renders a function's short name, which shows the whole one under the pointer.
pub fn function(name: &str) -> Markup {
    match shorten_name(name) {
        short if short == name => html! { (name) },
        short => html! { span title=(name) { (short) } },
    }
}

fn file_name(file: &str) -> &str {
    file.rsplit('/').next().unwrap_or(file)
}

fn anchor(file_index: usize, line: u32) -> String {
    format!("file{}-line{line}", file_index + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_in_a_sentence_is_linked_only_if_its_file_is_clear() {
        let folder = tempfile::tempdir().unwrap();
        let lines = ["one/a b.c", "one/x.c", "two/x.c"].map(|name| {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, format!("// {name}\n\n")).unwrap();
            SourceLine {
                file: path.to_str().unwrap().into(),
                line: 1,
                function: "f".into(),
            }
        });
        let sources = Sources::read(&lines);
        let files = PageSources::new(&sources);
        let render = |sentence, about| files.prose(sentence, about).into_string();
        let unlinked = "x.c:1, ba b.c:1, a b.c:3, a b.c: 1";
        assert_eq!(render(unlinked, None), unlinked);
        assert_eq!(render("x.c:2", Some(&lines[2])), "x.c:2");
        assert_eq!(
            render("`a b.c:1` at a b.c:2, from x.c:1.", Some(&lines[2])),
            "<code>a b.c:1</code> at <a class=\"line\" href=\"#file1-line2\">a b.c:2</a>, from \
             <a class=\"line\" href=\"#file2-line1\">x.c:1</a>."
        );
        let listing = files
            .source_section("", |_, _| LineMark::default())
            .unwrap()
            .body
            .0;
        assert!(listing.contains("id=\"file2-line1\"") && listing.contains("// two/x.c"));
        assert!(!listing.contains("one/x.c"));
    }
}
