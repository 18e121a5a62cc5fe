//! Reads `descriptions.csv`, which gives the tables their order and their names for scenarios.

use std::collections::BTreeSet;
use std::path::Path;

use super::sheet::{CsvRow, Sheet, row_error};
use super::{Error, Scenario, files};
use crate::console;

pub const FILE: &str = "descriptions.csv";

pub struct Description {
    line: usize,
    /// A variant's key, a scenario's folder, or `folder:key`.
    scenario: String,
    pub id: Option<String>,
    pub text: Option<String>,
}

/// Reads the descriptions, in the order of the file.
pub fn read(path: &Path) -> Result<Vec<Description>, Error> {
    let is_header = |row: &CsvRow| {
        row.column(&["scenario"]).is_some() && row.column(&["id", "description"]).is_some()
    };
    let sheet = Sheet::parse(path, &files::read_text(path)?, is_header)?;
    let Some((header, rows)) = sheet.rows.split_first() else {
        let problem = "it needs the header scenario,id,description";
        return Err(Error::invalid(path, problem));
    };
    let columns = ["scenario", "id", "description"].map(|heading| header.column(&[heading]));
    let (mut descriptions, mut named) = (Vec::new(), BTreeSet::new());
    for row in rows {
        let [scenario, id, text] = columns.map(|column| Some(row.cell(column?)?.to_owned()));
        let wrong = |problem| row_error(path, row, problem);
        let scenario = scenario.ok_or_else(|| wrong("names no scenario"))?;
        let scenario = scenario.replace('\\', "/");
        if !named.insert(scenario.to_lowercase()) {
            return Err(wrong("describes a scenario again; keep one row"));
        }
        if (header.cells.len()..row.cells.len()).any(|column| row.cell(column).is_some()) {
            let problem = "has more cells than the header; put quotes around a text with a comma";
            return Err(wrong(problem));
        }
        descriptions.push(Description {
            line: row.line,
            scenario,
            id,
            text,
        });
    }
    Ok(descriptions)
}

/// Returns the position of the most exact description that fits `scenario`.
pub fn position(descriptions: &[Description], scenario: &Scenario) -> Option<usize> {
    let fit = |at: usize| Some((descriptions[at].fit(scenario)?, at));
    Some((0..descriptions.len()).filter_map(fit).min()?.1)
}

pub fn warn_of_unused(path: &Path, descriptions: &[Description], scenarios: &[Scenario]) {
    for description in descriptions {
        if (scenarios.iter()).all(|scenario| description.fit(scenario).is_none()) {
            let (path, line, name) = (path.display(), description.line, &description.scenario);
            console::warn(&format!(
                "{path}: line {line} describes `{name}`, which is no scenario here"
            ));
        }
    }
}

impl Description {
    /// Returns how exactly the description names `scenario`, if it does; lower is more exact. A
    /// folder may be given by the end of its path.
    fn fit(&self, scenario: &Scenario) -> Option<u8> {
        let place = scenario.place.to_string_lossy().to_lowercase();
        let is_folder = |folder: &str| {
            Path::new(&place).ends_with(folder.trim_start_matches("./").to_lowercase())
        };
        let is_key = |key: &str| key.eq_ignore_ascii_case(&scenario.name);
        match self.scenario.rsplit_once(':') {
            Some((folder, key)) if is_folder(folder) && is_key(key) => Some(0),
            _ if is_key(&self.scenario) => Some(1),
            _ => is_folder(&self.scenario).then_some(2),
        }
    }
}
