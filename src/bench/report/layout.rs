//! Splits tables that are too large for a terminal or a page of LaTeX.

use std::ops::Range;

use crate::report::table::{Cell, Table};

/// The width of a terminal, in columns. LaTeX's tables get as many letters.
const WIDTH: usize = 100;
/// The spaces between two columns.
const GAP: usize = 2;
/// A LaTeX table cannot run over the end of its page.
const ROWS_PER_PAGE: usize = 40;
/// Text is never shortened to fewer letters than this.
const MIN_TEXT_WIDTH: usize = 20;

/// Renders `table` for a terminal. Each part of a wide one repeats its first `keys` columns.
pub fn text(mut table: Table, keys: usize) -> String {
    let room = WIDTH.saturating_sub(width_of(&table, 0..keys) + GAP);
    let room = room.max(MIN_TEXT_WIDTH);
    for cell in table.rows.iter_mut().flat_map(|row| &mut row[keys..]) {
        if let Cell::Text(text) = cell
            && text.chars().count() > room
        {
            *text = text.chars().take(room - 1).chain(['…']).collect();
        }
    }
    let parts = column_groups(&table, keys).into_iter();
    let parts = parts.map(|columns| part(&table, keys, columns, &table.rows).text_rows());
    let body = Vec::from_iter(parts).join("\n");
    format!("{}\n\n{body}\n{}\n", table.title, wrap(&table.note))
}

/// Renders `table` as LaTeX. The later parts of a large one have a number after their `label`.
pub fn latex(table: &Table, keys: usize, label: &str) -> String {
    let mut pages = Vec::from_iter(table.rows.chunks(ROWS_PER_PAGE));
    pages.resize(pages.len().max(1), &[]);
    let mut parts = Vec::new();
    for columns in column_groups(table, keys) {
        for rows in &pages {
            let mut part = part(table, keys, columns.clone(), rows);
            let mut label = label.to_owned();
            if !parts.is_empty() {
                part.title += ", continued";
                label += &format!("-{}", parts.len() + 1);
            }
            parts.push(part.latex(&label));
        }
    }
    // LaTeX can hold only so many tables that it has not yet placed on a page.
    parts.join(if pages.len() > 1 {
        "\\clearpage\n"
    } else {
        "\n"
    })
}

fn width_of(table: &Table, columns: Range<usize>) -> usize {
    let widths = columns.map(|column| {
        let cells = table.rows.iter().map(|row| row[column].shown());
        let texts = cells.chain([&*table.columns[column].heading]);
        texts.map(|text| text.chars().count()).max().unwrap_or(0) + GAP
    });
    widths.sum::<usize>().saturating_sub(GAP)
}

/// Divides the columns after the first `keys` into groups that fit beside those.
fn column_groups(table: &Table, keys: usize) -> Vec<Range<usize>> {
    let room = WIDTH.saturating_sub(width_of(table, 0..keys) + GAP);
    let (mut groups, mut start) = (Vec::new(), keys);
    for column in keys + 1..table.columns.len() {
        if width_of(table, start..column + 1) > room {
            groups.push(start..column);
            start = column;
        }
    }
    groups.push(start..table.columns.len());
    groups
}

/// Returns a table of `rows`, with only the first `keys` columns and `columns`.
fn part(table: &Table, keys: usize, columns: Range<usize>, rows: &[Vec<Cell>]) -> Table {
    let kept = || (0..keys).chain(columns.clone());
    let cells = |row: &Vec<Cell>| kept().map(|column| row[column].clone()).collect();
    Table {
        title: table.title.clone(),
        note: table.note.clone(),
        columns: kept().map(|column| table.columns[column].clone()).collect(),
        rows: rows.iter().map(cells).collect(),
    }
}

fn wrap(text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < WIDTH => {
                *line += &format!(" {word}");
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines.join("\n")
}
