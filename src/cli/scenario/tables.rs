//! `rcabench scenario collate` and `latex`, which write a suite's tables.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::{OutputFormat, SuiteArgs, ensure_candidates, report_failures, show};
use crate::cli::print;
use crate::console;
use crate::scenario::Suite;
use crate::scenario::collate::Collation;
use crate::scenario::report::{self, save};

#[derive(clap::Args)]
pub struct TableArgs {
    #[command(flatten)]
    suite: SuiteArgs,
    /// Count only these markers [default: all that have results]
    #[arg(long, value_delimiter = ',', value_name = "MARKER")]
    by: Vec<String>,
    /// A CSV of scenario,id,description, in the tables' order [default: the suite's descriptions.csv]
    #[arg(long, value_name = "FILE")]
    descriptions: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct CollateArgs {
    #[command(flatten)]
    tables: TableArgs,
    /// What goes to standard output
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: OutputFormat,
}

pub fn collate(args: &CollateArgs) -> Result<()> {
    let (suite, collation) = args.tables.collate()?;
    let names = save::results(&collation, &suite)?;
    show(&collation, &suite, args.format)?;
    let (names, out) = (names.join(", "), suite.out.display());
    console::note(&format!("wrote {names} in {out}"));
    report_failures(&suite)
}

pub fn latex(args: &TableArgs) -> Result<()> {
    let (suite, collation) = args.collate()?;
    let names = save::latex(&collation, &suite.out)?;
    let line = |name: &String| format!("{}\n", suite.out.join(name).display());
    print(&names.iter().map(line).collect::<String>())?;
    console::monitor().warn_all(&report::warnings(&collation));
    report_failures(&suite)
}

impl TableArgs {
    fn collate(&self) -> Result<(Suite, Collation)> {
        let mut suite = self.suite.open()?;
        let markers = Vec::from_iter(self.by.iter().map(|name| name.trim().to_lowercase()));
        let collation = Collation::gather(&mut suite, &markers, self.descriptions.as_deref())?;
        if collation.scenarios.is_empty() {
            report_failures(&suite)?;
        }
        ensure_candidates(&collation)?;
        let markings = || (collation.scenarios.iter()).flat_map(|scenario| &scenario.markings);
        let is_absent = |name: &&String| markings().all(|marking| marking.marker != **name);
        if let Some(absent) = markers.iter().find(is_absent) {
            report_failures(&suite)?;
            bail!(
                "no scenario is marked by `{absent}`; run `rcabench scenario mark`, or leave out --by"
            );
        }
        Ok((suite, collation))
    }
}
