//! Fits the weights to a table, and ranks each bug with weights that have not seen its project.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::fit::{RankedBug, TrainingBug, fit, fit_confidence};
use super::measurement::{STACK, StoredMeasurement};
use super::summary::{BugRanks, RankSheet, calibration_table};
use super::table::{FeatureTable, TableBug, lines_that_matter};
use crate::bench::Error;
use crate::bench::report::cells::{ColumnBuilder, decimal, text};
use crate::methods::extract::causal::{TERMS, WEIGHTS, Weights, confidence};
use crate::report::count;
use crate::report::table::Table;

const LEFT_OUT: &str = "Left out";
const FITTED: &str = "Fitted to all";
const BUILT_IN: &str = "Built in";
/// The rank up to which a doubt about forcing could change a figure in the tables.
const LAST_REPORTED_RANK: usize = 10;

/// The weights that a table gives, whole and without each project.
pub struct CrossValidation<'a> {
    table: &'a FeatureTable,
    pub fitted: Weights,
    pub without: BTreeMap<&'a str, Weights>,
    /// The number of projects that have bugs to fit to.
    pub training_projects: usize,
}

impl<'a> CrossValidation<'a> {
    pub fn new(table: &'a FeatureTable) -> Result<Self, Error> {
        let bugs = Vec::from_iter(table.bugs.iter().filter_map(TrainingBug::new));
        if bugs.is_empty() {
            return Err(Error::NothingToFit);
        }
        let projects =
            BTreeSet::from_iter(table.bugs.iter().map(|bug| &*bug.facts.identity.project));
        let fit_without = |project| {
            let others = Vec::from_iter(bugs.iter().filter(|bug| bug.project != project));
            (project, fit(&others))
        };
        let mut without: BTreeMap<&str, Weights> =
            projects.into_par_iter().map(fit_without).collect();
        // The confidence is fitted to rankings of unseen projects, as a user's are.
        let ranked = |bug: &'a TableBug| {
            let identity = &bug.facts.identity;
            let found = bug.rank(&without[&*identity.project]);
            let signs = found.signs.filter(|_| !identity.held_out)?;
            Some(RankedBug {
                project: &identity.project,
                signs,
                is_first_right: found.rank == Some(1),
            })
        };
        let ranked: Vec<RankedBug<'_>> = table.bugs.par_iter().filter_map(ranked).collect();
        let with_confidence = |weights: Weights, left_out: Option<&str>| {
            let others = Vec::from_iter(ranked.iter().filter(|bug| Some(bug.project) != left_out));
            Weights {
                signs: fit_confidence(&others),
                ..weights
            }
            .rounded()
        };
        for (project, weights) in &mut without {
            *weights = with_confidence(*weights, Some(project));
        }
        Ok(Self {
            table,
            fitted: with_confidence(fit(&Vec::from_iter(&bugs)), None),
            training_projects: BTreeSet::from_iter(bugs.iter().map(|bug| bug.project)).len(),
            without,
        })
    }

    /// Returns the tables of the weights, of their ranks and of what each term earns.
    pub fn tables(&self, each_bug: bool) -> Vec<Table> {
        let methods = [LEFT_OUT, FITTED, BUILT_IN].map(str::to_owned).to_vec();
        let ranks = self.sheet(methods, |left_out| vec![left_out, self.fitted, *WEIGHTS]);
        let mut tables = vec![self.weights_table()];
        tables.extend(ranks.tables(&[LEFT_OUT, STACK]));

        let mut methods = vec![LEFT_OUT.to_owned()];
        methods.extend(TERMS.iter().map(|term| format!("without {}", term.name)));
        let ablation = self.sheet(methods, |left_out| {
            let mut weights = vec![left_out; 1 + TERMS.len()];
            (0..TERMS.len()).for_each(|term| weights[1 + term].terms[term] = 0.0);
            weights
        });
        tables.push(ablation.by_method("With one weight set to nothing", |_| true));
        let estimate = |bug: &TableBug| {
            let (weights, found) = (self.left_out(bug), bug.rank(&self.left_out(bug)));
            Some((
                confidence::chance(&weights.signs, &found.signs?),
                found.rank == Some(1),
            ))
        };
        tables.push(calibration_table(&Vec::from_iter(
            self.table.bugs.iter().filter_map(estimate),
        )));
        tables.extend(each_bug.then(|| ranks.by_bug()));
        tables
    }

    /// Ranks every bug by the call stack and by `methods`. `weights` returns theirs, given those
    /// that were fitted without the bug's project.
    fn sheet(
        &self,
        mut methods: Vec<String>,
        weights: impl Fn(Weights) -> Vec<Weights> + Sync,
    ) -> RankSheet {
        methods.push(STACK.to_owned());
        let rank = |bug: &TableBug| {
            let ranks = weights(self.left_out(bug)).into_iter();
            let ranks = ranks.map(|weights| bug.exact_rank(&weights));
            BugRanks {
                facts: bug.facts.clone(),
                ranks: (methods.iter().cloned().zip(ranks.chain([bug.stack_rank]))).collect(),
            }
        };
        let bugs = self.table.bugs.par_iter().map(rank).collect();
        RankSheet { methods, bugs }
    }

    fn left_out(&self, bug: &TableBug) -> Weights {
        self.without[&*bug.facts.identity.project]
    }

    fn weights_table(&self) -> Table {
        let ranks = (self.table.bugs.iter()).map(|bug| bug.rank(&self.left_out(bug)));
        let doubtful =
            ranks.filter(|found| !found.is_certain && found.rank <= Some(LAST_REPORTED_RANK));
        let note = format!(
            "Low and high are over the fits without one project. With those, {} in the top \
             {LAST_REPORTED_RANK} could change with forced runs that the table lacks.",
            count(doubtful.count(), "rank")
        );
        let written = |weights: &Weights, term: usize| TERMS[term].written(weights.terms[term]);
        let folds = |term| {
            self.without
                .values()
                .map(move |weights| written(weights, term))
        };
        ColumnBuilder::new(&Vec::from_iter(0..TERMS.len()))
            .column("weight", |&term| text(TERMS[term].name))
            .column("built in", |&term| decimal(written(&WEIGHTS, term)))
            .column("fitted", |&term| decimal(written(&self.fitted, term)))
            .column("low", |&term| {
                decimal(folds(term).fold(f64::INFINITY, f64::min))
            })
            .column("high", |&term| decimal(folds(term).fold(0.0, f64::max)))
            .finish("Weights", &note)
    }
}

/// Makes the table of some measurements. Also returns the ids of the bugs whose rank the dropped
/// lines would change, under the built-in weights or those fitted with and without the bug.
pub fn export(measured: &[StoredMeasurement]) -> Result<(FeatureTable, Vec<String>), Error> {
    let bugs = (measured.par_iter()).map(|stored| TableBug::new(stored, lines_that_matter));
    let table = FeatureTable {
        bugs: bugs.collect::<Result<_, _>>()?,
    };
    let fits = CrossValidation::new(&table).ok();
    let check = |(stored, bug): (&StoredMeasurement, &TableBug)| {
        let whole = TableBug::new(stored, |features| (0..features.lines.len()).collect())?;
        let fitted = (fits.iter()).flat_map(|fits| [fits.fitted, fits.left_out(bug)]);
        let differs = (fitted.chain([*WEIGHTS]))
            .any(|weights| bug.exact_rank(&weights) != whole.exact_rank(&weights));
        Ok(differs.then(|| bug.facts.identity.id.clone()))
    };
    let checks = measured.par_iter().zip(&table.bugs).map(check);
    let inexact: Vec<Option<String>> = checks.collect::<Result<_, Error>>()?;
    Ok((table, inexact.into_iter().flatten().collect()))
}
