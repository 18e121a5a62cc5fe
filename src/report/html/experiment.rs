//! The page that compares methods.

use maud::html;

use super::{Page, Section, table, tiles};
use crate::bench::comparison::Comparison;
use crate::report::table::Table;

pub fn render(comparison: &Comparison<'_>, tables: &[Table]) -> String {
    let section = |it: &Table| Section {
        link: None,
        ..Section::new("", &it.title, table(it))
    };
    Page {
        title: "Methods compared".into(),
        lead: html! { (tiles(&[("rankings", comparison.trials.len().to_string())])) },
        warnings: comparison.warnings.to_vec(),
        style: "",
        sections: tables.iter().map(section).collect(),
    }
    .render()
}
