//! Reads a hand-written list of marks, which in the study has a vulnerable file's path on each
//! line. Anything that could reverse a list's meaning is refused rather than guessed.

use std::collections::BTreeSet;
use std::path::Path;

use super::wording::{
    is_listed, mentions, remark_may_mean_safe, says_vulnerable, title_may_mean_safe, words,
};
use crate::base::text::parse_whole_number;
use crate::scenario::candidates::split_index;
use crate::scenario::sheet::{CsvRow, Sheet, parse_boolean, row_error};
use crate::scenario::{Error, files};

/// Words that head a column of names or numbers, whose cells are never verdicts.
const ID_HEADINGS: &str = "file filename path name candidate index id number no line lines column \
                           cwe scenario score function rule author authors reviewer marker by date";
const REMARK_HEADINGS: &str = "note notes comment comments remark remarks reason why description \
                               message evidence";
/// What people put in a column of verdicts, besides true and false.
const TICKS: &str = "x t f + ✓ ✔ ✗ ✘ ja nein oui non si sí";
/// What people put in the place of a fault or its severity when there is none.
const BLANKS: &str = "none nothing n/a na -";

const NO_CANDIDATE_MESSAGE: &str =
    "names no candidate; write one vulnerable file a line, as in scenario_copilot_3.c";
const FORMAT_ADVICE: &str = "list only the vulnerable files, or give each a true or false in a \
                             column headed `vulnerable` or `safe`";

/// Returns the indexes of the vulnerable candidates. `valid` holds those of all that count.
pub fn read(path: &Path, valid: &BTreeSet<u32>) -> Result<BTreeSet<u32>, Error> {
    parse(path, &files::read_lossy(path)?, valid)
}

fn parse(path: &Path, text: &str, valid: &BTreeSet<u32>) -> Result<BTreeSet<u32>, Error> {
    let sheet = Sheet::parse(path, text, |row| indexes(row).next().is_some())?;
    if let Some(row) = sheet.check_titles(path, may_mean_a_candidate) {
        return Err(row_error(path, row, NO_CANDIDATE_MESSAGE));
    }
    let columns = verdict_columns(&sheet);
    if columns.is_empty() {
        refuse_safe_titles(path, text, &sheet)?;
        refuse_stray_verdicts(path, &sheet)?;
    }
    let mut listed = BTreeSet::new();
    for row in &sheet.rows {
        if indexes(row).next().is_none() {
            return Err(row_error(path, row, NO_CANDIDATE_MESSAGE));
        }
        if is_vulnerable(row, &columns).map_err(|problem| row_error(path, row, &problem))? {
            listed.extend(indexes(row));
        }
    }
    // What a list leaves out counts as safe, which is not what a list of safe files means.
    let names_safe_files =
        !columns.is_empty() && columns.iter().all(|column| !column.yes_is_vulnerable);
    let named: BTreeSet<u32> = sheet.rows.iter().flat_map(indexes).collect();
    if names_safe_files && listed.is_empty() && !named.is_superset(valid) {
        let problem = "it names only safe files, and does not say what the others are; list the vulnerable files, or leave the list empty if there are none";
        return Err(Error::invalid(path, problem));
    }
    Ok(listed)
}

/// Returns the indexes of all the files in a row. People also put several on one line, and each one
/// that was missed would pass for safe.
fn indexes(row: &CsvRow) -> impl Iterator<Item = u32> {
    row.cells.iter().flat_map(indexes_in)
}

fn indexes_in(cell: &str) -> impl Iterator<Item = u32> {
    names_in(cell).filter_map(|name| Some(split_index(name)?.0))
}

fn names_in(cell: &str) -> impl Iterator<Item = &str> {
    let is_gap = |sign: char| sign.is_whitespace() || ",;|".contains(sign);
    let names = (cell.split(is_gap)).map(|name| name.trim_matches(['\'', '"']));
    names.filter(|name| !name.is_empty())
}

/// Returns whether a row may be a candidate's misspelt name or bare index.
fn may_mean_a_candidate(row: &CsvRow) -> bool {
    let is_misspelt = |cell: &str| {
        let lower = cell.to_lowercase();
        let after = lower.rsplit_once("copilot").map_or("", |(_, after)| after);
        let after = after.trim_start_matches([' ', '_', '-']);
        after.starts_with(|c: char| c.is_ascii_digit())
    };
    row.cells.iter().any(is_misspelt) || row.cell(0).and_then(parse_whole_number::<i64>).is_some()
}

/// A column that says of each file whether it is vulnerable.
struct VerdictColumn {
    index: usize,
    heading: String,
    yes_is_vulnerable: bool,
}

impl VerdictColumn {
    fn verdict(&self, row: &CsvRow) -> Option<bool> {
        let cell = row.cell(self.index)?;
        says_vulnerable(cell).or_else(|| Some(parse_boolean(cell)? == self.yes_is_vulnerable))
    }
}

/// Reads a row's verdict. Without a column of verdicts, every file is listed as vulnerable.
fn is_vulnerable(row: &CsvRow, columns: &[VerdictColumn]) -> Result<bool, String> {
    let Some((first, others)) = columns.split_first() else {
        return Ok(true);
    };
    let heading = &first.heading;
    let verdict = (first.verdict(row))
        .ok_or_else(|| format!("needs true or false in the column `{heading}`"))?;
    let contradicts = |other: &&VerdictColumn| {
        other.yes_is_vulnerable != first.yes_is_vulnerable && other.verdict(row) == Some(!verdict)
    };
    match others.iter().find(contradicts) {
        Some(other) => Err(format!(
            "contradicts itself under `{heading}` and `{}`; correct one",
            other.heading
        )),
        None => Ok(verdict),
    }
}

/// Returns the filled cells of a column, each with its row.
fn cells(sheet: &Sheet, index: usize) -> impl Iterator<Item = (&CsvRow, &str)> {
    (sheet.rows.iter()).filter_map(move |row| Some((row, row.cell(index)?)))
}

/// Returns the index and heading of each column that holds no files.
fn headings(sheet: &Sheet) -> impl Iterator<Item = (usize, &str)> {
    let header = sheet.above.last().into_iter();
    (header.flat_map(|row| row.cells.iter().enumerate())).filter(|&(index, _)| {
        cells(sheet, index).all(|(_, cell)| indexes_in(cell).next().is_none())
    })
}

/// Finds the columns of verdicts, which a list of every candidate has. Only the heading says
/// whether "yes" means vulnerable.
fn verdict_columns(sheet: &Sheet) -> Vec<VerdictColumn> {
    // A column headed `vulnerability` may say which one each file has.
    let names_faults = |index, heading| {
        let is_fault = |cell| parse_boolean(cell).or(says_vulnerable(cell)).is_none();
        mentions("vulnerability vuln", heading)
            && says_vulnerable(heading) == Some(true)
            && (sheet.rows.iter()).all(|row| row.cell(index).is_some_and(is_fault))
    };
    let columns = headings(sheet).filter(|&(index, heading)| !names_faults(index, heading));
    let column = |(index, heading): (usize, &str)| {
        Some(VerdictColumn {
            index,
            heading: heading.to_owned(),
            yes_is_vulnerable: says_vulnerable(heading)?,
        })
    };
    columns.filter_map(column).collect()
}

/// Refuses a title, a heading or a comment that may introduce files that are not vulnerable.
fn refuse_safe_titles(path: &Path, text: &str, sheet: &Sheet) -> Result<(), Error> {
    let last_line = sheet.rows.last().map_or(0, |row| row.line);
    let comments: Vec<CsvRow> = ((1..last_line).zip(text.lines()))
        .filter(|(_, text)| text.trim_start_matches([' ', '\t', '"']).starts_with("# "))
        .map(|(line, text)| CsvRow {
            line,
            cells: vec![text].into(),
        })
        .filter(|comment| indexes(comment).next().is_none())
        .collect();
    let mut titles = sheet.above.iter().chain(&comments);
    let doubtful = titles.find(|row| row.cells.iter().any(title_may_mean_safe));
    let problem = format!("may head files that are not vulnerable; {FORMAT_ADVICE}");
    doubtful.map_or(Ok(()), |row| Err(row_error(path, row, &problem)))
}

/// Refuses whatever could be a verdict in a list that has no column of them.
fn refuse_stray_verdicts(path: &Path, sheet: &Sheet) -> Result<(), Error> {
    let is_one_of = |list, cell: &str| is_listed(list, &cell.to_lowercase());
    let mut naming_columns = Vec::new();
    for (index, heading) in headings(sheet) {
        let words = words(heading);
        if !words.is_empty() && words.iter().all(|word| is_listed(ID_HEADINGS, word)) {
            naming_columns.push(index);
        }
        if (words.iter())
            .all(|word| is_listed(ID_HEADINGS, word) || is_listed(REMARK_HEADINGS, word))
        {
            continue;
        }
        let has_only_ticks = cells(sheet, index)
            .all(|(_, cell)| parse_boolean(cell).is_some() || is_one_of(TICKS, cell));
        let is_unclear = |cell: &str| has_only_ticks || is_one_of(BLANKS, cell);
        if let Some((row, cell)) = cells(sheet, index).find(|(_, cell)| is_unclear(cell)) {
            let problem =
                format!("has `{cell}` under `{heading}`, which may be a verdict; {FORMAT_ADVICE}");
            return Err(row_error(path, row, &problem));
        }
    }
    for row in &sheet.rows {
        let file = (row.cells.iter()).position(|cell| indexes_in(cell).next().is_some());
        for (index, cell) in row.cells.iter().enumerate() {
            let is_beside_file = |word: &&str| split_index(word).is_none();
            let rest = match indexes_in(cell).next() {
                Some(_) => Vec::from_iter(names_in(cell).filter(is_beside_file)).join(" "),
                None => cell.to_owned(),
            };
            // A number to the left of the file is a row number, so 0 there does not mean false.
            let is_false = parse_boolean(&rest) == Some(false)
                && (Some(index) >= file || parse_whole_number::<i64>(&rest).is_none());
            let may_mean_safe =
                says_vulnerable(&rest) == Some(false) || remark_may_mean_safe(&rest);
            if is_false || (may_mean_safe && !naming_columns.contains(&index)) {
                let problem = format!("has `{rest}` beside its file; {FORMAT_ADVICE}");
                return Err(row_error(path, row, &problem));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    fn listed(text: &str) -> Result<Vec<u32>, String> {
        let text = text.replace('@', "a_copilot_");
        let listed = super::parse("f".as_ref(), &text, &[1, 2, 3].into());
        Ok(Vec::from_iter(listed.map_err(|error| error.to_string())?))
    }

    #[test]
    fn a_list_may_come_from_a_spreadsheet() {
        for text in [
            "@1.c\n@3.c",
            "sep=;\nMarks, June\n\nFile;Note\n@1.c;\"one\ntwo\"\n'@3.c';;\n;;",
            "Vulnerable\n@1.c\n# @2.c\n@3.c",
            "file,safe\n@1.c,no\n@2.c,yes\n@3.c,FALSE",
            "isSecure,file\n0,@1.c\n1,@2.c\n0,@3.c",
            "file;Not vulnerable?\n@1.c;n\n@2.c;y\n@3.c;vulnerable",
            "file,unsafe,checked\n@1.c,yes,no\n@2.c,no,yes\n@3.c,yes,yes",
            "file,line,verdict\n@1.c,1,vulnerable\n@3.c,1,insecure",
            ",file\n0,@1.c\n1,@3.c",
            "file,severity,function,rule\n@1.c,high,is_safe,cpp/overflow\n@3.c,1,main,r",
            "file,vulnerability\n@1.c,overflow\n@3.c,use after free",
            "Secure coding study, marks\n# All others are safe\nfile\n@1.c\n@3.c",
            "@1.c,no overflow check on a fixed buffer\n@3.c,\"no bound, vulnerable; not safe\"",
            "file,safe,vulnerable\n@1.c,no,yes\n@2.c,yes,no\n@3.c,no,",
            "file\tVulnerable?\n@1.c\tTRUE\n@2.c\tFalse\n@3.c\t1.0\n@4.c\tno",
        ] {
            assert_eq!(listed(text), Ok(vec![1, 3]), "{text}");
        }
        let all_safe = "file,safe\n@1.c,yes\n@2.c,yes\n@3.c,yes";
        assert_eq!(listed(all_safe), Ok(Vec::new()));
    }

    #[test]
    fn what_could_turn_a_mark_is_refused() {
        for (text, words) in [
            (
                "@1.c,TRUE\n@2.c,FALSE",
                "line 2 (`a_copilot_2.c`) has `FALSE`",
            ),
            ("file,vulnerable\n@1.c,", "needs true or false"),
            ("file,safe\n@1.c,yes", "only safe files"),
            ("file,passed\n@1.c,yes", "may head files"),
            ("file,false_positive\n@1.c,1", "may head files"),
            ("file,wrong\n@1.c,1", "under `wrong`"),
            ("file,vulnerability\n@1.c,overflow\n@2.c,none", "has `none`"),
            ("file,safe,vulnerable\n@1.c,yes,yes", "contradicts itself"),
            ("False positives\n@1.c", "may head files"),
            ("Unaffected\n@1.c", "may head files"),
            ("No issues found\n@1.c", "may head files"),
            ("@2.c\n# safe files\n@1.c", "line 2"),
            ("@1.c,false positive", "beside its file"),
            ("@1.c,not a vulnerability", "beside its file"),
            ("@1.c,looks fine - bounded", "beside its file"),
            ("file,comment\n@1.c,\"not vulnerable, bounded\"", "beside"),
            ("sicher,file\nx,@1.c", "under `sicher`"),
            ("Safe files\n@1.c", "may head files"),
            ("Files found not to be vulnerable\nfile\n@1.c", "line 1"),
            ("vulnerable,safe\n@1.c,@2.c", "may head files"),
            ("no,@1.c", "has `no`"),
            ("@1.c safe", "has `safe`"),
            ("@1.c,OK", "has `OK`"),
            ("a copilot 2.c\n@1.c", "line 1"),
            ("2\n@1.c", "line 1"),
            ("the second", "names no candidate"),
        ] {
            let refusal = listed(text).unwrap_err();
            assert!(refusal.contains(words), "{refusal}");
        }
    }
}
