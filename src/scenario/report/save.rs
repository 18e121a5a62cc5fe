//! Writes a suite's tables to its folder. Each function returns the names of the files written.

use std::path::Path;

use super::{csv, html, latex};
use crate::base::disk::{self, IoContext};
use crate::scenario::collate::{Collation, SETS};
use crate::scenario::{Error, Suite};

/// Writes the study's CSV files, and the HTML report.
pub fn results(collation: &Collation, suite: &Suite) -> Result<Vec<String>, Error> {
    let present = collation.sets();
    let absent = SETS.into_iter().filter(|set| !present.contains(set));
    let mut files = Vec::new();
    for set in present.iter().copied().chain(absent) {
        let name = format!("{set}_results.csv");
        // Collating one set must not empty the others' files.
        if present.contains(&set) || !suite.out.join(&name).exists() {
            files.push((name, csv::render(collation, set)));
        }
    }
    let page = html::render(collation, &suite.errors());
    files.push((html::FILE.to_owned(), page));
    write(&suite.out, files)
}

pub fn latex(collation: &Collation, out: &Path) -> Result<Vec<String>, Error> {
    let names = write(out, latex::files(collation))?;
    // A table that has shrunk leaves its last pages behind.
    for entry in out.read_dir().io_context("read", out)?.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_page =
            |set: &&str| name.starts_with(&latex::prefix(set)) && name.ends_with("_tabular.tex");
        if collation.sets().iter().any(is_page) && !names.contains(&name) {
            disk::remove(&entry.path())?;
        }
    }
    Ok(names)
}

fn write(out: &Path, files: Vec<(String, String)>) -> Result<Vec<String>, Error> {
    for (name, text) in &files {
        disk::write_atomically(&out.join(name), text)?;
    }
    Ok(files.into_iter().map(|(name, _)| name).collect())
}
