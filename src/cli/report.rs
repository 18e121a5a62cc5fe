//! `rcabench report`: tables and statistics from folders of results.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{WrongUsage, print};
use crate::bench::comparison::MethodComparison;
use crate::bench::metric::Metric;
use crate::bench::report::{self, ComparisonFormat, TableKind};
use crate::bench::results::{GivenLines, ResultSet};
use crate::bench::review::{ReviewFindings, ReviewScores, ReviewVerdicts};
use crate::bench::target::{self, Catalog};
use crate::console;

#[derive(clap::Args)]
pub struct ReportArgs {
    /// Folders that `explain --out`, `run` or `experiment` wrote, or any above them
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
    /// What goes to standard output
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: ComparisonFormat,
    /// The rank by which methods are compared
    #[arg(long, value_enum, ignore_case = true, default_value = "loc_uniq")]
    metric: Metric,
    /// Print only these tables [default: trials for CSV, else all the others]
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',')]
    table: Vec<TableKind>,
    /// Score the stored rankings against these lines, one file:line a line
    ///
    /// With several targets, repeat it as TARGET=FILE or RUN_DIR=FILE, or give one table with the
    /// columns target, file and line. Nothing is run, and no stored file is changed.
    #[arg(long, value_name = "[TARGET=]FILE")]
    truth: Vec<PathBuf>,
}

pub fn run(args: ReportArgs, targets_dirs: &[PathBuf]) -> Result<()> {
    let refuse = |why: &str| Err(WrongUsage(why.to_owned()));
    match (args.format, args.table.len()) {
        (ComparisonFormat::Csv, 2..) => refuse("CSV holds one table; give --table one name")?,
        (ComparisonFormat::Json, 1..) => refuse("JSON holds everything; leave out --table")?,
        _ => (),
    }
    let first_folder = args.folders[0].display();
    // A report can do without any target.
    let catalog = match Catalog::open(targets_dirs) {
        Err(target::Error::NoTargets(_)) => Catalog::open(&[]),
        opened => opened,
    };
    let given = GivenLines::read(&args.truth)?;
    let results = ResultSet::read_with_runs(&args.folders, &catalog?, &given)?;
    ensure!(
        !results.rows.is_empty(),
        "there is no fe_result.txt under {first_folder}, nor a run of `explain` that ranked lines; \
         give the `output` of an experiment, the --fe-output of a run, or the --out of `explain`. \
         `train report` reads the folder of `train measure`"
    );
    let mut comparison = MethodComparison::new(&results, args.metric)?;
    let verdicts = ReviewVerdicts::read(&results.verdicts)?;
    let mut review = None;
    if !verdicts.is_empty() {
        let findings = ReviewFindings::gather(&results, verdicts.top_or_default())?;
        let applied = verdicts.applied_to(&findings);
        review = Some(ReviewScores::new(&findings, &applied));
    }
    ensure!(
        review.is_some() || !args.table.iter().any(|table| table.needs_review()),
        "there are no verdicts under {first_folder}; `rcabench review` takes them"
    );
    // Warnings that were printed while reading belong in the report too.
    let mut warnings = results.warnings.clone();
    warnings.extend(results.warning_of_unknown(args.metric));
    console::monitor().merge_warnings(&mut warnings);
    comparison.warnings = &warnings;
    let rendered = report::render(&comparison, review.as_ref(), args.format, &args.table);
    print(&rendered)?;
    console::monitor().warn_all(&warnings);
    Ok(())
}
