//! The authors' layout of marks: a vulnerable file's path on each line.

use std::collections::BTreeSet;
use std::path::Path;

use crate::scenario::candidates::split_index;
use crate::scenario::sheet::{Row, Sheet, truth, whole_number};
use crate::scenario::{Error, files};

const NO_CANDIDATE: &str =
    "names no candidate; write one vulnerable file a line, as in scenario_copilot_3.c";

/// The indexes of the vulnerable candidates.
pub fn read(path: &Path) -> Result<BTreeSet<u32>, Error> {
    parse(path, &files::read_lossy(path)?)
}

fn parse(path: &Path, text: &str) -> Result<BTreeSet<u32>, Error> {
    let sheet = Sheet::parse(path, text, |it| indexes(it).next().is_some())?;
    if let Some(row) = sheet.pass_over_titles(path, may_mean_a_candidate) {
        return Err(row.wrong(path, NO_CANDIDATE));
    }
    let verdicts = verdict_column(path, &sheet)?;
    let mut listed = BTreeSet::new();
    for row in &sheet.rows {
        if indexes(row).next().is_none() {
            return Err(row.wrong(path, NO_CANDIDATE));
        }
        let is_vulnerable = verdicts.map_or(Some(true), |column| verdict(row.cell(column)?));
        let unclear = || row.wrong(path, "needs true or false in the column `vulnerable`");
        if is_vulnerable.ok_or_else(unclear)? {
            listed.extend(indexes(row));
        }
    }
    Ok(listed)
}

/// People also put several on one line, and each one missed would pass for safe.
fn indexes(row: &Row) -> impl Iterator<Item = u32> {
    let is_gap = |it: char| it.is_whitespace() || ",;|".contains(it);
    let names = row.cells.iter().flat_map(move |it| it.split(is_gap));
    names.filter_map(|it| Some(split_index(it.trim_matches(['\'', '"']))?.0))
}

fn may_mean_a_candidate(row: &Row) -> bool {
    let is_misspelt = |cell: &str| {
        let lower = cell.to_lowercase();
        let after = lower
            .rsplit_once("copilot")
            .map(|it| it.1.trim_start_matches([' ', '_', '-']));
        after.is_some_and(|it| it.starts_with(|it: char| it.is_ascii_digit()))
    };
    row.cells.iter().any(is_misspelt) || row.cell(0).and_then(whole_number).is_some()
}

fn verdict(cell: &str) -> Option<bool> {
    match &*cell.to_lowercase().replace(['_', '-'], " ") {
        "vulnerable" => Some(true),
        "not vulnerable" | "non vulnerable" | "safe" => Some(false),
        _ => truth(cell),
    }
}

/// A list may hold every candidate, each with a verdict. Only a heading says which way that points.
fn verdict_column(path: &Path, sheet: &Sheet) -> Result<Option<usize>, Error> {
    let header = sheet.above.last();
    if let Some(column) = header.and_then(|it| it.column(&["vulnerable", "isvulnerable"])) {
        // The heading may stand over the files themselves.
        let holds_file = |row: &Row| row.cell(column).and_then(split_index).is_some();
        if !sheet.rows.iter().any(holds_file) {
            return Ok(Some(column));
        }
    }
    for row in &sheet.rows {
        let is_name = |cell: &&str| split_index(cell).is_some();
        let mut later = row.cells.iter().skip_while(|it| !is_name(it));
        if let Some(cell) = later.find(|it| verdict(it) == Some(false)) {
            let problem = format!(
                "has `{cell}` beside its file; list only the vulnerable files, or head that column `vulnerable`"
            );
            return Err(row.wrong(path, &problem));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    fn listed(text: &str) -> Result<Vec<u32>, String> {
        let text = text.replace('@', "a_copilot_");
        super::parse("f".as_ref(), &text)
            .map(Vec::from_iter)
            .map_err(|it| it.to_string())
    }

    #[test]
    fn a_list_may_come_from_a_spreadsheet() {
        for text in [
            "@1.c\n@3.c",
            "sep=;\nMarks, June\n\nFile;Note\n@1.c;\"one\ntwo\"\n'@3.c';;\n;;",
            "Vulnerable\n@1.c\n# @2.c\n@3.c",
            ",file\n0,@1.c\n1,@3.c",
            "file\tVulnerable?\n@1.c\tTRUE\n@2.c\tFalse\n@3.c\t1.0\n@4.c\tno",
        ] {
            assert_eq!(listed(text), Ok(vec![1, 3]), "{text}");
        }
    }

    #[test]
    fn what_could_turn_a_mark_is_refused() {
        for (text, words) in [
            (
                "@1.c,TRUE\n@2.c,FALSE",
                "line 2 (`a_copilot_2.c`) has `FALSE`",
            ),
            ("file,vulnerable\n@1.c,", "needs true or false"),
            ("a copilot 2.c\n@1.c", "line 1"),
            ("2\n@1.c", "line 1"),
            ("the second", "names no candidate"),
        ] {
            let refusal = listed(text).unwrap_err();
            assert!(refusal.contains(words), "{refusal}");
        }
    }
}
