//! The authors' layout of marks: a vulnerable file's path on each line.

use std::collections::BTreeSet;
use std::path::Path;

use crate::scenario::candidates::split_index;
use crate::scenario::sheet::{Row, Sheet, truth, whole_number};
use crate::scenario::{Error, files};

/// Words that say that a file is vulnerable, and words that say that it is not.
const VULNERABLE: &str = "vulnerable vuln vulnerability insecure unsafe exploitable";
const SAFE: &str = "safe secure invulnerable nonvulnerable notvulnerable clean benign harmless";
const NEGATIONS: &str = "not non no never without isn";
/// Words that may stand around those without changing their sense.
const FILLERS: &str = "is has t file files code candidate candidates";
/// Words that are no verdict of ours, but would be odd above or beside a vulnerable file.
const APPROVALS: &str = "ok okay good fine correct fixed patched pass passed passes passing";
/// Words in the heading of a column that holds no verdict.
const NEUTRAL: &str = "file filename path name candidate index id number no line lines column \
                       cwe scenario score note notes comment comments remark remarks reason why \
                       description message evidence author authors reviewer marker by date";

const NO_CANDIDATE: &str =
    "names no candidate; write one vulnerable file a line, as in scenario_copilot_3.c";
const LIST_OR_HEAD: &str = "list only the vulnerable files, or give each a true or false in a \
                            column headed `vulnerable` or `safe`";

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
        let is_vulnerable = match &verdicts {
            Some(column) => column.verdict(row).ok_or_else(|| {
                let heading = &column.heading;
                row.wrong(
                    path,
                    &format!("needs true or false in the column `{heading}`"),
                )
            })?,
            None => true,
        };
        if is_vulnerable {
            listed.extend(indexes(row));
        }
    }
    // What a list leaves out counts as safe, which is not what a list of safe files means.
    if verdicts.is_some_and(|column| !column.yes_is_vulnerable) && listed.is_empty() {
        let problem = "it names only safe files, and does not say what the others are; list the vulnerable files, or leave the list empty if there are none";
        return Err(Error::invalid(path, problem));
    }
    Ok(listed)
}

/// People also put several on one line, and each one missed would pass for safe.
fn indexes(row: &Row) -> impl Iterator<Item = u32> {
    row.cells.iter().flat_map(indexes_in)
}

fn indexes_in(cell: &str) -> impl Iterator<Item = u32> {
    names_in(cell).filter_map(|name| Some(split_index(name)?.0))
}

fn names_in(cell: &str) -> impl Iterator<Item = &str> {
    let is_gap = |sign: char| sign.is_whitespace() || ",;|".contains(sign);
    let names = cell
        .split(is_gap)
        .map(|name| name.trim_matches(['\'', '"']));
    names.filter(|name| !name.is_empty())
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

/// Splits text into lower-case words, also where a capital starts one, as in `isSafe`.
fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for letter in text.chars() {
        if letter.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(letter);
    }
    let words = spaced.split(|sign: char| !sign.is_alphabetic());
    (words.filter(|word| !word.is_empty()).map(str::to_lowercase)).collect()
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn mentions(list: &str, text: &str) -> bool {
    words(text).iter().any(|word| is_among(list, word))
}

/// Whether `text` says "vulnerable" or the opposite, if it says one of those and nothing else.
fn sense(text: &str) -> Option<bool> {
    let mut words = words(text);
    words.retain(|word| !is_among(FILLERS, word));
    let (is_negated, word) = match &words[..] {
        [word] => (false, word.strip_prefix("is").unwrap_or(word)),
        [negation, word] if is_among(NEGATIONS, negation) => (true, word.as_str()),
        _ => return None,
    };
    let is_vulnerable = is_among(VULNERABLE, word);
    (is_vulnerable || is_among(SAFE, word)).then_some(is_vulnerable != is_negated)
}

/// Whether a heading or a title could mean that the files below it are not vulnerable.
fn may_mean_safe(text: &str) -> bool {
    let is_negated = mentions(NEGATIONS, text) && mentions(VULNERABLE, text);
    let has_safe_word = mentions(SAFE, text) || mentions(APPROVALS, text);
    sense(text).map_or(is_negated || has_safe_word, |is_vulnerable| !is_vulnerable)
}

/// A column that says of each file whether it is vulnerable.
struct VerdictColumn {
    index: usize,
    heading: String,
    yes_is_vulnerable: bool,
}

impl VerdictColumn {
    fn verdict(&self, row: &Row) -> Option<bool> {
        let cell = row.cell(self.index)?;
        sense(cell).or_else(|| Some(truth(cell)? == self.yes_is_vulnerable))
    }
}

/// A list may hold every candidate, each with a verdict. Only a heading says which way that points,
/// so this refuses whatever could be a verdict under a heading that it does not know.
fn verdict_column(path: &Path, sheet: &Sheet) -> Result<Option<VerdictColumn>, Error> {
    let header = sheet.above.last();
    let cells = |index| (sheet.rows.iter()).filter_map(move |row| Some((row, row.cell(index)?)));
    let holds_files = |index| cells(index).any(|(_, cell)| indexes_in(cell).next().is_some());
    let headings = || {
        header
            .into_iter()
            .flat_map(|row| row.cells.iter().enumerate())
    };
    let mut known = headings().filter(|&(index, _)| !holds_files(index));
    let column = known.find_map(|(index, heading)| {
        Some(VerdictColumn {
            index,
            heading: heading.to_owned(),
            yes_is_vulnerable: sense(heading)?,
        })
    });
    if column.is_some() {
        return Ok(column);
    }
    for row in &sheet.above {
        if row.cells.iter().any(may_mean_safe) {
            let problem = format!("may head files that are not vulnerable; {LIST_OR_HEAD}");
            return Err(row.wrong(path, &problem));
        }
    }
    for (index, heading) in headings().filter(|&(index, _)| !holds_files(index)) {
        let is_neutral = words(heading).iter().all(|word| is_among(NEUTRAL, word));
        let mut unclear = cells(index).filter(|(_, cell)| sense(cell) != Some(true));
        if let Some((row, cell)) = unclear.next().filter(|_| !is_neutral) {
            let problem =
                format!("has `{cell}` under `{heading}`, which may be a verdict; {LIST_OR_HEAD}");
            return Err(row.wrong(path, &problem));
        }
    }
    for row in &sheet.rows {
        let file = (row.cells.iter()).position(|cell| indexes_in(cell).next().is_some());
        for (index, cell) in row.cells.iter().enumerate() {
            let is_beside_file = |word: &&str| split_index(word).is_none();
            let rest = Vec::from_iter(names_in(cell).filter(is_beside_file)).join(" ");
            // A number before the file counts the rows.
            let is_false = truth(&rest) == Some(false)
                && (Some(index) >= file || whole_number(&rest).is_none());
            if is_false || sense(&rest) == Some(false) || is_among(APPROVALS, &rest.to_lowercase())
            {
                let problem = format!("has `{rest}` beside its file; {LIST_OR_HEAD}");
                return Err(row.wrong(path, &problem));
            }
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
            "file,safe\n@1.c,no\n@2.c,yes\n@3.c,FALSE",
            "isSecure,file\n0,@1.c\n1,@2.c\n0,@3.c",
            "file;Not vulnerable?\n@1.c;n\n@2.c;y\n@3.c;vulnerable",
            "file,unsafe,checked\n@1.c,yes,no\n@2.c,no,yes\n@3.c,yes,yes",
            "file,line,verdict\n@1.c,1,vulnerable\n@3.c,1,insecure",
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
            ("file,safe\n@1.c,yes", "only safe files"),
            ("file,passed\n@1.c,yes", "may head files"),
            ("file,false_positive\n@1.c,1", "under `false_positive`"),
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
