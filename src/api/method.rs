//! Makes [`Method`] values: a built-in one from its name, and the caller's own from a function.

use std::cmp::Ordering;
use std::{fmt, io};

use super::{Error, Explorer, Location, Runs, explorer};
use crate::base::names::UnknownName;
use crate::engine::exec;
use crate::methods::augment::{self, Augmentation, Campaign};
use crate::methods::extract::{self, Extraction, Replay};
use crate::methods::rank::Ranking;
use crate::methods::{BuiltInMethods, CatalogError};

/// Whatever makes a method of your own fail. It ends the analysis, or one trial of an experiment.
pub type MethodError = Box<dyn std::error::Error + Send + Sync>;

/// One step of an analysis: an *augmentation*, which makes inputs like the crashing one, or an
/// *extraction*, which compares their runs and ranks lines. Any two work together.
///
/// A method is never shown the known root causes or a target's name. One of your own lives as
/// long as the process, so make it once and copy it.
#[derive(Clone, Copy)]
pub struct Method {
    pub(super) step: StepMethod,
}

/// The private method behind a [`Method`], by the step that it performs.
#[derive(Clone, Copy)]
pub(super) enum StepMethod {
    Augmentation(&'static Augmentation),
    Extraction(&'static Extraction),
}

impl Method {
    /// Finds a built-in method, such as `AFLcem` or `Ochiai`, by its name in any case.
    ///
    /// # Errors
    ///
    /// If no built-in method has the name. The message lists those that there are.
    pub fn built_in(name: &str) -> Result<Self, Error> {
        let augmentations = augment::METHODS.iter().map(StepMethod::Augmentation);
        let steps = augmentations.chain(extract::METHODS.iter().map(StepMethod::Extraction));
        let all: Vec<Self> = steps.map(|step| Self { step }).collect();
        let is_named = |method: &&Self| method.name().eq_ignore_ascii_case(name);
        all.iter().find(is_named).copied().ok_or_else(|| {
            let names: Vec<&str> = all.iter().map(Self::name).collect();
            Error::invalid(UnknownName::new("method", name, &names))
        })
    }

    /// Makes an augmentation of your own. `summary` is its line in `rcabench method list`.
    ///
    /// `explore` is called on every core at once, and should return when [`Explorer::run`] gives
    /// `None`. Its thread may be bound to that core, and so are any that it starts. An error or a
    /// panic on one core stops the others. It is called afresh if the engine finds that some
    /// results were wrong.
    pub fn augmentation(
        name: &'static str,
        summary: &'static str,
        explore: impl Fn(&mut Explorer<'_>) -> Result<(), MethodError> + Sync + 'static,
    ) -> Self {
        let explore = move |campaign: &Campaign<'_>| {
            explorer::on_workers(campaign, |explorer| {
                explore(explorer).map_err(|error| into_engine_error(name, error))
            })
        };
        let method = Augmentation {
            name,
            summary,
            explore: Box::leak(Box::new(explore)),
        };
        let step = StepMethod::Augmentation(Box::leak(Box::new(method)));
        Self { step }
    }

    /// Makes an extraction of your own. `summary` is its line in `rcabench method list`.
    ///
    /// What `rank` returns is sorted by score, which must be finite; equal scores keep their
    /// order. A line that stands more than once keeps its best score and its first three reasons.
    /// It is called afresh if the engine finds that some results were wrong.
    pub fn extraction(
        name: &'static str,
        summary: &'static str,
        rank: impl Fn(&Runs<'_>) -> Result<Vec<Location>, MethodError> + Sync + 'static,
    ) -> Self {
        let rank = move |replay: &Replay<'_>| {
            let ranking = rank(&Runs::new(replay)).and_then(into_ranking);
            ranking.map_err(|error| into_engine_error(name, error))
        };
        let method = Extraction {
            name,
            summary,
            needs_corpus: true,
            rank: Box::leak(Box::new(rank)),
        };
        let step = StepMethod::Extraction(Box::leak(Box::new(method)));
        Self { step }
    }

    /// Returns the name by which reports and the command line know it.
    pub fn name(&self) -> &'static str {
        match self.step {
            StepMethod::Augmentation(method) => method.name,
            StepMethod::Extraction(method) => method.name,
        }
    }

    /// Adds this method to those that the command line offers, unless its name is unfit.
    pub(crate) fn add_to(self, methods: &mut BuiltInMethods) -> Result<(), CatalogError> {
        methods.check_new_name(self.name())?;
        match self.step {
            StepMethod::Augmentation(method) => methods.augmentations.push(method),
            StepMethod::Extraction(method) => methods.extractions.push(method),
        }
        Ok(())
    }
}

impl fmt::Debug for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Method").field(&self.name()).finish()
    }
}

/// Checks and sorts what the caller's extraction has returned.
fn into_ranking(mut locations: Vec<Location>) -> Result<Ranking, MethodError> {
    let is_invalid = |location: &&Location| !location.score().is_finite();
    if let Some(invalid) = locations.iter().find(is_invalid) {
        let (line, score) = (invalid.line(), invalid.score());
        return Err(format!("it scored {line} as {score}; give finite scores").into());
    }
    // Unlike `total_cmp`, this takes 0 and -0 as equal.
    locations.sort_by(|a, b| b.score().partial_cmp(&a.score()).unwrap_or(Ordering::Equal));
    Ok(locations.into_iter().map(Location::into_suspect).collect())
}

/// Turns the error of the caller's method `name` into the engine's. The engine's own errors, Ctrl-C
/// among them, pass through unchanged.
fn into_engine_error(name: &str, error: MethodError) -> exec::Error {
    let cause = match error.downcast::<Error>().map(|ours| ours.into_exec()) {
        Ok(Ok(error)) => return error,
        Ok(Err(ours)) => io::Error::other(ours),
        Err(theirs) => io::Error::other(theirs),
    };
    let action = format!("finish {name}");
    exec::Error::System { action, cause }
}
