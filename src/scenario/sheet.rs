//! Reads a suite's CSV files and their values, as spreadsheets and people write them.

use std::path::Path;

use super::Error;
use crate::base::text::parse_whole_number;
pub use crate::base::text::table::CsvRow;
use crate::base::text::table::{self, DELIMITERS};
use crate::console;

const MAX_LINES: usize = 200_000;

/// A sentinel row that is appended to the text. If it is not parsed as a row, a quote is unclosed.
const END_MARK: &str = "\0end";

/// The rows of a CSV file, without blank rows and comments.
pub struct Sheet {
    /// The titles and headers: all rows before the first for which `is_known` holds.
    pub above: Vec<CsvRow>,
    pub rows: Vec<CsvRow>,
}

impl Sheet {
    /// Parses the text of the file `path`, with the delimiter that gives a known row soonest.
    pub fn parse(path: &Path, text: &str, is_known: fn(&CsvRow) -> bool) -> Result<Self, Error> {
        if text.lines().count() > MAX_LINES {
            let problem = format!("it has more than the limit of {MAX_LINES} lines");
            return Err(Error::invalid(path, problem));
        }
        let text = format!("{text}\n{END_MARK}");
        let first = table::find_row(&text, |row| has_content(row) && is_known(row));
        let delimiter = first.map_or(b',', |(delimiter, _)| delimiter);
        let mut above: Vec<CsvRow> = table::rows(&text, delimiter).filter(has_content).collect();
        if let Some(last) = above.pop().filter(|last| &last.cells[0] != END_MARK) {
            return Err(row_error(path, &last, "opens a quote that is never closed"));
        }
        let rows = above.split_off(above.iter().position(is_known).unwrap_or(above.len()));
        Ok(Self { above, rows })
    }

    /// Returns a row of `above` that `is_mistake`, or any if no row is known. Otherwise it warns
    /// that those rows are skipped, since without a header a skipped row could be a lost mark.
    pub fn check_titles(&self, path: &Path, is_mistake: fn(&CsvRow) -> bool) -> Option<&CsvRow> {
        let mistake = (self.above.iter()).find(|row| self.rows.is_empty() || is_mistake(row));
        if let Some(first) = self.rows.first()
            && mistake.is_none()
            && !self.above.is_empty()
        {
            let (path, line) = (path.display(), first.line);
            console::warn(&format!(
                "{path}: what stands above line {line} is taken for a heading"
            ));
        }
        mistake
    }
}

/// Returns whether a row is neither blank, nor a comment, nor Excel's `sep=` line.
fn has_content(row: &CsvRow) -> bool {
    let is_filled = |cell: &&str| cell.bytes().any(|byte| !DELIMITERS.contains(&byte));
    let is_sep_line =
        |cell: &str| cell.len() <= "sep=;".len() && cell.to_ascii_lowercase().starts_with("sep=");
    let first = row.cells.iter().find(is_filled);
    first.is_some_and(|cell| !cell.starts_with("# ") && !is_sep_line(cell))
}

pub fn row_error(path: &Path, row: &CsvRow, problem: &str) -> Error {
    let first = row.cells.iter().find(|cell| !cell.is_empty());
    let start = first.and_then(|cell| cell.split(char::is_control).next());
    let (line, start) = (row.line, start.unwrap_or_default());
    Error::invalid(path, format!("line {line} (`{start:.60}`) {problem}"))
}

pub fn parse_boolean(text: &str) -> Option<bool> {
    match (&*text.trim().to_lowercase(), parse_whole_number(text)) {
        ("true" | "yes" | "y", _) | (_, Some(1)) => Some(true),
        ("false" | "no" | "n", _) | (_, Some(0)) => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Vec<String>, String> {
        let sheet = Sheet::parse("f".as_ref(), text, |row| row.column(&["id"]).is_some());
        let show = |row: &CsvRow| format!("{} {}", row.line, Vec::from_iter(&row.cells).join("+"));
        let sheet = sheet.map_err(|error| error.to_string())?;
        Ok(sheet.rows.iter().map(show).collect())
    }

    #[test]
    fn the_delimiter_is_that_of_the_table_and_not_of_its_title() {
        let text = "sep=;\nMarks, June\n;;\n\n ID ;b\n# none\n\"x;\";1,5\n\n";
        assert_eq!(parse(text).unwrap(), ["5 ID+b", "7 x;+1,5"]);
        assert_eq!(parse("id\tb\nx,y\tz").unwrap(), ["1 id+b", "2 x,y+z"]);
    }

    #[test]
    fn an_open_quote_does_not_swallow_the_rest() {
        let refusal = parse("id,b\nx,\"y\nz,w\n").unwrap_err();
        let expected = "f: line 2 (`x`) opens a quote that is never closed";
        assert_eq!(refusal, expected);
    }
}
