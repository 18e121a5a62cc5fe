//! Reads CSV as spreadsheets save it, whose delimiter depends on the user's locale.

use std::cmp::Reverse;

use csv::{ReaderBuilder, StringRecord, Trim};

pub const DELIMITERS: [u8; 4] = *b",;\t|";

pub struct CsvRow {
    /// The line on which the row starts, counted from 1.
    pub line: usize,
    /// The cells, without the spaces around them.
    pub cells: StringRecord,
}

/// Returns the rows of `text`, which may differ in length. Blank lines are skipped.
pub fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = CsvRow> {
    let reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .delimiter(delimiter)
        .from_reader(text.as_bytes());
    // `flatten` drops no row, since a string gives neither I/O errors nor invalid UTF-8.
    reader.into_records().flatten().map(|cells| {
        // The reader's position lies before the blank lines that lead up to a row.
        let line = cells.position().map_or(0, |position| {
            let rest = text.bytes().skip(position.byte() as usize);
            position.line() as usize + rest.take_while(|&byte| byte == b'\n').count()
        });
        CsvRow { line, cells }
    })
}

/// Returns the first row that `is_wanted` under any delimiter, with that delimiter. If several give
/// a wanted row on the same line, the one that splits it into the most cells wins.
pub fn find_row(text: &str, is_wanted: impl Fn(&CsvRow) -> bool) -> Option<(u8, CsvRow)> {
    let first = |delimiter| Some((delimiter, rows(text, delimiter).find(&is_wanted)?));
    let found = DELIMITERS.into_iter().filter_map(first);
    found.min_by_key(|(_, row)| (row.line, Reverse(row.cells.len())))
}

impl CsvRow {
    /// Returns the first column whose heading is one of `names`, in any case and punctuation.
    pub fn column(&self, names: &[&str]) -> Option<usize> {
        let is_punctuation = |character: char| !character.is_alphanumeric();
        let plain = |cell: &str| cell.to_lowercase().replace(is_punctuation, "");
        (self.cells.iter()).position(|cell| names.contains(&&*plain(cell)))
    }

    /// Returns the cell in `column`, unless it is missing or empty.
    pub fn cell(&self, column: usize) -> Option<&str> {
        self.cells.get(column).filter(|cell| !cell.is_empty())
    }
}
