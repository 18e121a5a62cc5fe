//! Parses a list of accepted lines as people type it and as spreadsheets save it.

use super::{AcceptedLine, Error, parts_from_end};
use crate::base::text;
use crate::base::text::table::{self, CsvRow};

pub const MAX_LOCATIONS: usize = 10_000;
/// The last line on which a table's header is looked for, since a title may stand above it.
const LAST_HEADER_LINE: usize = 10;
const DELIMITERS: [char; 3] = [',', ';', '\t'];
const QUOTES: [char; 3] = ['"', '\'', '`'];
const BULLETS: [&str; 2] = ["- ", "* "];

/// An accepted line, after the target that it is for if a table has a column of those.
pub type TruthRow = (Option<String>, AcceptedLine);

/// The layout of a table of accepted lines.
struct TruthHeader {
    delimiter: u8,
    /// The [`location_columns`].
    columns: Vec<usize>,
    target: Option<usize>,
}

pub fn parse(text: &str) -> Result<Vec<AcceptedLine>, Error> {
    Ok(parse_rows(text)?
        .into_iter()
        .map(|(_, line)| line)
        .collect())
}

/// Parses one location a line, or the rows of a table if one of the first lines is its header.
pub fn parse_rows(text: &str) -> Result<Vec<TruthRow>, Error> {
    let mut top = text.lines().take(LAST_HEADER_LINE).enumerate();
    let header = top.find_map(|(index, line)| Some((index, parse_header(line)?)));
    let mut locations = Vec::new();
    let mut add = |number: usize, typed: &str, target: Option<&str>| {
        let typed = without_comment(typed);
        if typed.chars().all(is_separator) {
            return Ok(());
        }
        if locations.len() == MAX_LOCATIONS {
            return Err(Error::TooMany);
        }
        let location = parse_location(typed).ok_or_else(|| Error::Malformed {
            number,
            text: typed.chars().take(80).collect(),
        })?;
        locations.push((target.map(str::to_owned), location));
        Ok(())
    };
    let lines_above_header = header.as_ref().map_or(usize::MAX, |(index, _)| *index);
    for (number, line) in (1..).zip(text.lines().take(lines_above_header)) {
        // `sep=;` is Excel's line that declares the delimiter.
        let is_title = header.is_some() && parse_location(without_comment(line)).is_none();
        if !is_title && !line.starts_with("sep=") {
            add(number, line, None)?;
        }
    }
    if let Some((index, header)) = header {
        let below = text.splitn(index + 2, '\n').nth(index + 1);
        for row in table::rows(below.unwrap_or_default(), header.delimiter) {
            if !row.cell(0).is_some_and(|first| first.starts_with('#')) {
                let cell = |&column: &usize| row.cell(column).unwrap_or_default();
                let cells = Vec::from_iter(header.columns.iter().map(cell));
                let target = header.target.and_then(|column| row.cell(column));
                add(index + 1 + row.line, &cells.join(","), target)?;
            }
        }
    }
    match locations.is_empty() {
        true => Err(Error::Empty),
        false => Ok(locations),
    }
}

fn parse_header(line: &str) -> Option<TruthHeader> {
    if parse_location(without_comment(line)).is_some() {
        return None;
    }
    let (delimiter, header) = table::find_row(line, |row| location_columns(row).is_some())?;
    Some(TruthHeader {
        delimiter,
        columns: location_columns(&header)?,
        target: header.column(&["target", "targetid"]),
    })
}

/// Returns the columns of the file and the line, or the one that holds both, if `row` is a header.
fn location_columns(row: &CsvRow) -> Option<Vec<usize>> {
    // Unlike `CsvRow::column`, this keeps punctuation, since the title `Locations:` is no header.
    let column = |names: &[&str]| {
        let plain = |cell: &str| cell.to_lowercase().replace([' ', '_', '-'], "");
        (row.cells.iter()).position(|cell| names.contains(&&*plain(cell)))
    };
    let file = column(&["file", "filename", "path", "filepath", "sourcefile"]);
    let line = column(&["line", "linenumber", "lineno", "startline"]);
    let columns = match file.zip(line) {
        Some((file, line)) => vec![file, line],
        None => vec![column(&["location", "locations", "file:line"])?],
    };
    // A comment or a note on a location may hold such a word too.
    let is_heading = |cell: &str| {
        !cell.starts_with('#') && parse_location(cell).is_none() && cell.parse::<u32>().is_err()
    };
    row.cells.iter().all(is_heading).then_some(columns)
}

fn is_separator(c: char) -> bool {
    c == ':' || c.is_whitespace() || DELIMITERS.contains(&c) || QUOTES.contains(&c)
}

/// Strips a comment, which starts at a `#` that begins a word.
fn without_comment(line: &str) -> &str {
    let starts_word = |&at: &usize| at == 0 || line[..at].ends_with(char::is_whitespace);
    let comment = line.match_indices('#').map(|(at, _)| at).find(starts_word);
    line[..comment.unwrap_or(line.len())].trim()
}

/// Splits `text` into what stands before its last number, the separators between the two, and that
/// number.
fn split_number(text: &str) -> Option<(&str, &str, u32)> {
    let text = text.trim_end_matches(is_separator);
    let (_, digits) = text.rsplit_once(is_separator)?;
    let before = &text[..text.len() - digits.len()];
    let (rest, between) = before.split_at(before.trim_end_matches(is_separator).len());
    Some((rest, between, text::parse_whole_number(digits)?))
}

/// Reads `file:line`, also with a column after it or another separator.
fn parse_location(text: &str) -> Option<AcceptedLine> {
    let item = BULLETS.iter().find_map(|bullet| text.strip_prefix(bullet));
    let mut found = split_number(item.unwrap_or(text))?;
    // In `a.c:10:5` the last number is a column; in `a.c:10,12` it may be a second line.
    if found.1 == ":" {
        found = split_number(found.0).unwrap_or(found);
    }
    let (file, between, line) = found;
    let mut parts: Vec<&str> = parts_from_end(file.trim_matches(is_separator)).collect();
    parts.reverse();
    let file = parts.join("/");
    // Without these, `a.c 1 400` and the title `Causes 2024` would name files.
    let is_name = split_number(&file).is_none() && (between.contains(':') || file.contains('.'));
    // The name must parse the same when written back, and hold no sign of a decoding error.
    let is_plain = file == without_comment(file.trim_matches(is_separator))
        && !BULLETS.iter().any(|bullet| file.starts_with(bullet))
        && !file.starts_with("sep=")
        && !file.contains([':', ',', ';', '\u{feff}', '\u{fffd}'])
        && !file.contains(char::is_control);
    (!file.is_empty() && is_name && is_plain && line > 0).then_some(AcceptedLine { file, line })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ways_of_typing_and_saving_give_the_same_locations() {
        let clean = parse("src/a.c:10\nb c.c:7\n").unwrap();
        assert_eq!(clean[1].to_string(), "b c.c:7");
        for text in [
            "# the fix, line, file\n  ./src/a.c : 10\t# no check\nb c.c:7:21\n",
            "src/a.c:10  # see the fix, location\nb c.c:7 # function, file, line",
            "src\\a.c,10\n\"b c.c\";7;",
            "../src/a.c\t10\n`b c.c:7`",
            "- src/a.c:\u{a0}10\n\n* b c.c 7",
            "sep=;\n\"src/a.c\";\"10\"\n;\nb c.c;7.00\n",
            "Causes 2024,,\n\nNote,Line number,File\n\"one,\ntwo\",10,src/a.c\n,,\n,7,b c.c\n",
            "location;why\nsrc/a.c:10;no check, at 3\n# other;x\nb c.c:7\n",
        ] {
            assert_eq!(parse(text).unwrap(), clean, "{text:?}");
        }
    }

    #[test]
    fn what_is_no_location_is_refused_with_its_line() {
        for text in [
            "a.c",
            "a.c:0",
            ":3",
            "a.c:x",
            "a.c:3-5",
            "a.c:3,5",
            "a.c:3 b.c:5",
            "a.c 1 400",
            "a.c;1.400",
            "a.c,\"1,400\"",
            "Causes 2024",
            "caf\u{fffd}.c:3",
        ] {
            for above in ["ok.c:1\n\n", "file,line\n\n"] {
                let result = parse(&format!("{above}{text}"));
                let is_refused = matches!(result, Err(Error::Malformed { number: 3, .. }));
                assert!(is_refused, "{above}{text}: {result:?}");
            }
        }
    }
}
