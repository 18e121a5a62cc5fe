//! CSV files and their values, as spreadsheets and people write them.

use std::path::Path;

use csv::StringRecord;

use super::Error;
use crate::base::progress;

const MOST_LINES: usize = 200_000;
/// Spreadsheets choose by the user's locale.
const DELIMITERS: [u8; 4] = *b",;\t|";
/// Put after the text, where only a quote that is never closed can hide it.
const END: &str = "\0end";

pub struct Row {
    pub line: u64,
    pub cells: StringRecord,
}

/// The rows that hold something and are no comment.
pub struct Sheet {
    /// Titles and headers: all that comes before the first row that the reader knows.
    pub above: Vec<Row>,
    pub rows: Vec<Row>,
}

impl Sheet {
    /// The delimiter is the one with which a row that `is_known` comes soonest.
    pub fn parse(path: &Path, text: &str, is_known: impl Fn(&Row) -> bool) -> Result<Self, Error> {
        if text.lines().count() > MOST_LINES {
            let problem = format!("it has more than the limit of {MOST_LINES} lines");
            return Err(Error::invalid(path, problem));
        }
        let text = format!("{text}\n{END}");
        let fit = |&delimiter: &u8| {
            let first = rows(&text, delimiter).find(&is_known);
            first.map_or((u64::MAX, 0), |it| (it.line, usize::MAX - it.cells.len()))
        };
        let delimiter = DELIMITERS.into_iter().min_by_key(fit).unwrap_or(b',');
        let mut above: Vec<Row> = rows(&text, delimiter).collect();
        if let Some(last) = above.pop().filter(|it| &it.cells[0] != END) {
            return Err(last.wrong(path, "opens a quote that is never closed"));
        }
        let rows = above.split_off(above.iter().position(is_known).unwrap_or(above.len()));
        Ok(Self { above, rows })
    }

    /// For a format without a header, in which a row that is passed over could be a lost mark.
    pub fn pass_over_titles(&self, path: &Path, is_mistake: impl Fn(&Row) -> bool) -> Option<&Row> {
        let mistake = (self.above.iter()).find(|it| self.rows.is_empty() || is_mistake(it));
        if let (None, Some(first)) = (
            mistake,
            self.rows.first().filter(|_| !self.above.is_empty()),
        ) {
            let (path, line) = (path.display(), first.line);
            progress::warn(&format!(
                "{path}: what stands above line {line} is taken for a heading"
            ));
        }
        mistake
    }
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let mut builder = csv::ReaderBuilder::new();
    builder
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .delimiter(delimiter);
    // Text in memory can fail neither to be read nor to be UTF-8.
    let records = builder
        .from_reader(text.as_bytes())
        .into_records()
        .flatten();
    let rows = records.map(|cells| {
        // A position lies before the blank lines that lead up to its record.
        let line = cells.position().map_or(0, |at| {
            let blank = text
                .bytes()
                .skip(at.byte() as usize)
                .take_while(|&it| it == b'\n');
            at.line() + blank.count() as u64
        });
        Row { line, cells }
    });
    rows.filter(|row| {
        let is_filled = |cell: &&str| cell.bytes().any(|it| !DELIMITERS.contains(&it));
        let first = row.cells.iter().find(is_filled);
        first.is_some_and(|it| !it.starts_with("# ") && !is_hint(it))
    })
}

/// Excel's line that names the delimiter.
fn is_hint(cell: &str) -> bool {
    cell.len() <= "sep=;".len() && cell.to_ascii_lowercase().starts_with("sep=")
}

impl Row {
    /// The position of the first heading that is one of `names`, in any case and spacing.
    pub fn column(&self, names: &[&str]) -> Option<usize> {
        let plain = |cell: &str| {
            cell.to_lowercase()
                .replace(|it: char| !it.is_alphanumeric(), "")
        };
        self.cells
            .iter()
            .position(|it| names.contains(&&*plain(it)))
    }

    /// `None` if it is empty too.
    pub fn cell(&self, column: usize) -> Option<&str> {
        self.cells.get(column).filter(|it| !it.is_empty())
    }

    pub fn wrong(&self, path: &Path, problem: &str) -> Error {
        let first = self.cells.iter().find(|it| !it.is_empty());
        let start: String = first
            .unwrap_or_default()
            .chars()
            .take(60)
            .take_while(|it| !it.is_control())
            .collect();
        Error::invalid(path, format!("line {} (`{start}`) {problem}", self.line))
    }
}

/// Also as `12.0` or `1.2E+01`, but not as `12.000`, which may mean thousands.
pub fn whole_number(text: &str) -> Option<i64> {
    let text = text.trim();
    let is_whole = |it: &f64| it.fract() == 0.0 && it.abs() < 1e15 && !text.ends_with(".000");
    (text.parse().ok()).or_else(|| Some(text.parse().ok().filter(is_whole)? as i64))
}

pub fn truth(text: &str) -> Option<bool> {
    match (&*text.trim().to_lowercase(), whole_number(text)) {
        ("true" | "yes" | "y", _) | (_, Some(1)) => Some(true),
        ("false" | "no" | "n", _) | (_, Some(0)) => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Vec<String>, String> {
        let sheet = Sheet::parse("f".as_ref(), text, |it| it.column(&["id"]).is_some());
        let show = |it: &Row| format!("{} {}", it.line, Vec::from_iter(&it.cells).join("+"));
        sheet
            .map(|it| it.rows.iter().map(show).collect())
            .map_err(|it| it.to_string())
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
        assert_eq!(
            refusal,
            "f: line 2 (`x`) opens a quote that is never closed"
        );
    }

    #[test]
    fn whole_numbers_may_be_spelt_as_a_spreadsheet_does() {
        for text in ["12", " +12", "12.0", "1.2E+01"] {
            assert_eq!(whole_number(text), Some(12), "{text}");
        }
        for text in ["", "12.5", "12.000", "1,200", "NaN", "inf"] {
            assert_eq!(whole_number(text), None, "{text}");
        }
    }
}
