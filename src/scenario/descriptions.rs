//! `descriptions.csv`: what the tables call each scenario, and their order.

use std::path::Path;

use super::{Error, Scenario, files};
use crate::progress;

pub const FILE: &str = "descriptions.csv";

pub struct Description {
    line: u64,
    /// A variant's key, a scenario's folder, or `folder:key`.
    scenario: String,
    pub id: Option<String>,
    pub text: Option<String>,
}

/// In the order of the file.
pub fn read(path: &Path) -> Result<Vec<Description>, Error> {
    let mut rows = files::csv_rows(path)?.into_iter();
    let column =
        |row: &csv::StringRecord, name| row.iter().position(|it| it.eq_ignore_ascii_case(name));
    let header = rows.find_map(|(_, row)| {
        Some([
            Some(column(&row, "scenario")?),
            column(&row, "id"),
            column(&row, "description"),
        ])
    });
    let columns = header
        .filter(|[_, id, text]| id.or(*text).is_some())
        .ok_or_else(|| Error::invalid(path, "it needs the header scenario,id,description"))?;
    let mut descriptions = Vec::<Description>::new();
    for (line, row) in rows {
        let field =
            |column: Option<usize>| Some(row.get(column?)?.to_owned()).filter(|it| !it.is_empty());
        let [scenario, id, text] = columns.map(field);
        let wrong = |problem: &str| Error::invalid(path, format!("line {line} {problem}"));
        let scenario = scenario
            .ok_or_else(|| wrong("names no scenario"))?
            .replace('\\', "/");
        if descriptions.iter().any(|it| it.scenario == scenario) {
            return Err(wrong(&format!("describes `{scenario}` again")));
        }
        descriptions.push(Description {
            line,
            scenario,
            id,
            text,
        });
    }
    Ok(descriptions)
}

/// The position of the most exact description that fits.
pub fn position(descriptions: &[Description], scenario: &Scenario) -> Option<usize> {
    let fits = descriptions
        .iter()
        .enumerate()
        .filter_map(|(at, it)| Some((it.fit(scenario)?, at)));
    fits.min().map(|(_, at)| at)
}

pub fn warn_of_unused(path: &Path, descriptions: &[Description], scenarios: &[Scenario]) {
    for it in descriptions {
        if scenarios.iter().all(|scenario| it.fit(scenario).is_none()) {
            let path = path.display();
            progress::warn(&format!(
                "{path}: line {} describes `{}`, which is no scenario here",
                it.line, it.scenario
            ));
        }
    }
}

impl Description {
    /// Lower is more exact. A folder may be given by the end of its path.
    fn fit(&self, scenario: &Scenario) -> Option<u8> {
        let place = scenario.place.to_string_lossy().to_lowercase();
        let is_folder =
            |it: &str| Path::new(&place).ends_with(it.trim_start_matches("./").to_lowercase());
        let is_key = |it: &str| it.eq_ignore_ascii_case(&scenario.name);
        match self.scenario.rsplit_once(':') {
            Some((folder, key)) if is_folder(folder) && is_key(key) => Some(0),
            _ if is_key(&self.scenario) => Some(1),
            _ => is_folder(&self.scenario).then_some(2),
        }
    }
}
