//! Renders self-contained HTML pages, and the parts that all of them share.
//!
//! All markup is written with maud, which escapes every value. Only our own style and script are
//! exempt, and each page's Content Security Policy lets the browser load or run nothing else.

pub mod code;
pub mod crash;
pub mod plot;

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{DOCTYPE, Markup, PreEscaped, Render, html};
use sha2::{Digest, Sha256};

use super::table::{Cell, Table};
use crate::methods::rank::Suspect;

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

pub struct Page {
    pub title: String,
    /// A sentence or two under the title.
    pub lead: Markup,
    /// What the reader should know before trusting the rest.
    pub warnings: Vec<String>,
    /// The CSS rules that only this kind of page needs.
    pub style: &'static str,
    pub sections: Vec<Section>,
}

pub struct Section {
    /// The text of the link to this section at the top of the page, if it has one.
    pub link: Option<&'static str>,
    pub heading: String,
    pub body: Markup,
}

impl Section {
    pub fn new(link: &'static str, heading: impl Into<String>, body: Markup) -> Self {
        Self {
            link: Some(link),
            ..Self::unlinked(heading, body)
        }
    }

    pub fn unlinked(heading: impl Into<String>, body: Markup) -> Self {
        Self {
            link: None,
            heading: heading.into(),
            body,
        }
    }

    fn id(&self) -> Option<String> {
        self.link.map(|link| link.to_lowercase().replace(' ', "-"))
    }
}

impl Page {
    pub fn render(&self) -> String {
        let script = BASE64_STANDARD.encode(Sha256::digest(SCRIPT));
        let policy = format!(
            "default-src 'none'; style-src 'unsafe-inline'; img-src data:; \
             script-src 'sha256-{script}'; form-action 'self'; base-uri 'none'"
        );
        let link = |section: &Section| section.id().zip(section.link);
        let links: Vec<_> = self.sections.iter().filter_map(link).collect();
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content=(policy);
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    link rel="icon" href="data:,";
                    title { (self.title) " · rcabench" }
                    style { (PreEscaped(STYLE)) (PreEscaped(self.style)) }
                }
                body {
                    header {
                        p.brand { "rcabench" }
                        h1 { (self.title) }
                        div.lead { (self.lead) }
                        @for text in &self.warnings { (warning(text)) }
                    }
                    @if links.len() > 2 {
                        nav { @for (id, name) in links { a href={ "#" (id) } { (name) } } }
                    }
                    main {
                        @for section in &self.sections {
                            section id=[section.id()] {
                                h2 { (section.heading) }
                                (section.body)
                            }
                        }
                    }
                    footer { "Written by rcabench " (env!("CARGO_PKG_VERSION")) }
                    script { (PreEscaped(SCRIPT)) }
                }
            }
        };
        page.into_string() + "\n"
    }
}

pub fn warning(text: &str) -> Markup {
    html! { p.warning { (prose(text)) } }
}

/// Renders text in which backticks surround code. If one is unpaired, all are left as they are.
pub fn prose(text: &str) -> Markup {
    prose_with(text, |words| html! { (words) })
}

/// Does as [`prose`], and has `plain` render what is not code.
fn prose_with(text: &str, plain: impl Fn(&str) -> Markup) -> Markup {
    let pieces: Vec<_> = text.split('`').collect();
    if pieces.len() % 2 == 0 {
        return plain(text);
    }
    html! {
        @for pair in pieces.chunks(2) {
            (plain(pair[0]))
            @if let Some(code) = pair.get(1) { code { (code) } }
        }
    }
}

/// Renders a table that the reader can sort, and its note. The title is left to its section.
pub fn table(table: &Table) -> Markup {
    html! {
        div.scroll { table.sortable {
            thead { tr { @for (index, column) in table.columns.iter().enumerate() {
                th.number[table.is_numeric(index)].highest-first[column.is_highest_best] scope="col" {
                    (column.heading)
                }
            } } }
            tbody { @for row in &table.rows { tr { @for value in row { (cell(value)) } } } }
        } }
        @if !table.note.is_empty() { p.note { (table.note) } }
    }
}

fn cell(cell: &Cell) -> Markup {
    match cell {
        // An error can end in pages of a log, which no row has room for.
        Cell::Text(text) => match text.trim_end().split_once('\n') {
            Some((first, _)) => html! { td { (first) " …" } },
            None => html! { td { (text) } },
        },
        Cell::Number { shown, exact } => html! {
            td.number data-sort=[(shown != exact).then_some(exact)] { (shown) }
        },
    }
}

/// Renders a row of headline figures, each given as its label and value.
pub fn tiles(figures: &[(impl Render, String)]) -> Markup {
    html! {
        dl.tiles { @for (label, value) in figures { div { dt { (label) } dd { (value) } } } }
    }
}

/// Returns the label and value of the tile for a number of things.
pub fn counted(number: impl std::fmt::Display, noun: &str) -> (String, String) {
    (super::inflect(&number, noun), number.to_string())
}

/// Renders a method's reasons for a line, and any extra fields that the method gives. An SVG is
/// embedded as an image, where it can run no script.
pub fn reasons(suspect: &Suspect, prose: impl Fn(&str) -> Markup) -> Markup {
    let is_drawn = |key: &String| suspect.pictures.iter().any(|(drawn, _)| drawn == key);
    let words: Vec<_> = (suspect.fields.iter().filter(|(key, _)| !is_drawn(key))).collect();
    html! {
        @if !suspect.why.is_empty() { ul.reasons { @for why in &suspect.why { li { (prose(why)) } } } }
        @if words.len() + suspect.pictures.len() > 0 {
            dl.fields {
                @for (key, value) in words { dt { (key) } dd { (value) } }
                @for (key, svg) in &suspect.pictures {
                    dt { (key) }
                    dd { img alt=(key) src=(data_link("image/svg+xml", svg.as_bytes())); }
                }
            }
        }
    }
}

fn data_link(kind: &str, bytes: &[u8]) -> String {
    format!("data:{kind};base64,{}", BASE64_STANDARD.encode(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paired_backticks_mark_code() {
        let marked = prose("`a < b` held").into_string();
        assert_eq!(marked, "<code>a &lt; b</code> held");
        assert_eq!(prose("it is '`'").into_string(), "it is '`'");
    }
}
