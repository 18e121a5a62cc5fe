//! Parses an experiment file, in the original RCABench's YAML format, into a plan. The whole file
//! is checked before any work starts, and each error names its line.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::shapes::{MatrixExperiment, SingleExperiment};
use super::{MAX_REPEATS, Plan, check_size};
use crate::base::disk::IoContext;
use crate::base::names::UnknownName;
use crate::base::yaml::{self, YamlError, YamlNode};
use crate::base::{MAX_SECONDS, stored, text};
use crate::bench::Error;
use crate::bench::target::{Catalog, DEFAULT_SEED};
use crate::console;
use crate::methods::external::DetectorMode;
use crate::methods::{Extractor, MethodCatalog, MethodKind};

const KEYS: &[&str] = &[
    "schema",
    "exp_name",
    "mode",
    "target_id",
    "seed",
    "DA",
    "FE",
    "time",
    "repeat",
    "output",
    "rng_seed",
];
const DA_KEYS: &[&str] = &["name", "output"];
const FE_KEYS: &[&str] = &["name", "output", "mode"];

pub fn read(path: &Path) -> Result<String, Error> {
    Ok(text::read(path, yaml::HANDWRITTEN_MIB).io_context("read", path)?)
}

/// Parses `source`, the text of the experiment file at `path`.
pub fn plan<'a>(
    path: &Path,
    source: &str,
    catalog: &'a Catalog,
    methods: &MethodCatalog,
) -> Result<Plan<'a>, Error> {
    parse(source, catalog, methods).map_err(|error| Error::Config(path.to_owned(), error))
}

fn parse<'a>(
    source: &str,
    catalog: &'a Catalog,
    methods: &MethodCatalog,
) -> Result<Plan<'a>, YamlError> {
    let config = YamlNode::parse("the config", source)?;
    if let Some(schema) = config.get("schema")
        && schema.number(1..=u64::MAX)? > stored::SCHEMA
    {
        return Err(schema.error("this config is for a newer rcabench; upgrade it"));
    }
    config.check_keys(KEYS)?;
    let name = config.require("exp_name")?.exact_text()?.to_owned();
    let rng_seed = config.get("rng_seed").map(|node| node.number(0..=u64::MAX));
    let rng_seed = rng_seed.transpose()?;
    let is_matrix = config.get("mode").map_or(Ok(false), is_matrix_mode)?;
    let mode = config.get("FE").and_then(|fe| fe.get("mode"));
    let methods = &methods.with_default_mode(mode.map(DetectorMode::read).transpose()?);
    let (trials, root) = if is_matrix {
        let matrix = parse_matrix(&config, catalog, methods)?;
        (matrix.trials(), Some(matrix.output))
    } else {
        let single = parse_single(&config, catalog, methods)?;
        (vec![single.trial(None)], None)
    };
    Ok(Plan {
        name,
        trials,
        rng_seed,
        root,
    })
}

fn is_matrix_mode(mode: &YamlNode) -> Result<bool, YamlError> {
    match mode.text()?.to_lowercase().as_str() {
        "single" => Ok(false),
        "multiple" => Ok(true),
        other => Err(mode.error(UnknownName::new("mode", other, &["single", "multiple"]))),
    }
}

fn parse_single<'a>(
    config: &YamlNode,
    catalog: &'a Catalog,
    methods: &MethodCatalog,
) -> Result<SingleExperiment<'a>, YamlError> {
    if let Some(node) = config.get("repeat").or(config.get("output")) {
        return Err(node.error("`repeat` and a common `output` need `mode: multiple`"));
    }
    fn one(node: &YamlNode) -> Result<&YamlNode, YamlError> {
        match node.items()? {
            [only] if !is_all(only) => Ok(only),
            _ => Err(node.error("more than one value needs `mode: multiple`")),
        }
    }
    let target = look_up(one(config.require("target_id")?)?, |id| catalog.get(id))?;
    let find_seed = |name: &str| target.find_seed_name(name);
    let seed = (config.get("seed")).map(|node| look_up(one(node)?, find_seed));
    let da = config.get("DA").map(|section| section.check_keys(DA_KEYS));
    let da = da.transpose()?;
    let name = da.and_then(|section| section.get("name"));
    let augmentation = name.map(|node| look_up(one(node)?, |name| methods.augmentation(name)));
    let extraction = match config.get("FE") {
        Some(fe) => {
            let name = one(fe.check_keys(FE_KEYS)?.require("name")?)?;
            let method = look_up(name, |name| methods.extraction(name))?;
            Some((method, path(fe.require("output")?)?))
        }
        None if augmentation.is_none() => {
            let da = config.require("DA")?;
            return Err(da.error("there is nothing to do: give DA a `name`, or add FE"));
        }
        None => None,
    };
    let corpus = match (da, &extraction) {
        (None, Some((method, _))) if !method.needs_corpus() => None,
        _ => Some(path(config.require("DA")?.require("output")?)?),
    };
    Ok(SingleExperiment {
        target,
        seed: seed.transpose()?,
        augmentation: augmentation.transpose()?,
        corpus,
        extraction,
        times: parse_times(config)?,
    })
}

/// Returns the `name` of a matrix's `DA` or `FE` section, and warns of an `output` beside it.
fn method_names(section: &YamlNode) -> Result<&YamlNode, YamlError> {
    if section.get("output").is_some() {
        console::warn("with `mode: multiple`, all results go to the common `output`");
    }
    section.require("name")
}

fn parse_matrix<'a>(
    config: &YamlNode,
    catalog: &'a Catalog,
    methods: &MethodCatalog,
) -> Result<MatrixExperiment<'a>, YamlError> {
    // `all` skips broken targets. One is an error only if the config names it.
    let mut ids = catalog.ids();
    ids.retain(|id| catalog.get(id).is_ok());
    let named = config.require("target_id")?;
    let mut targets = Vec::new();
    for target in look_up_each(named, || ids, |id| catalog.get(id), |target| &target.id)? {
        let find_seed = |name: &str| target.find_seed_name(name);
        let seeds = match config.get("seed") {
            None => vec![DEFAULT_SEED.to_owned()],
            Some(node) => look_up_each(node, || target.seed_names(), find_seed, String::as_str)?,
        };
        targets.push((target, seeds));
    }
    let repeat = config.require("repeat")?;
    let seeds = config.get("seed").map_or(Ok(&[][..]), YamlNode::items)?;
    let mut augmentations = vec![None];
    if let Some(section) = config.get("DA") {
        let names = method_names(section.check_keys(DA_KEYS)?)?;
        let all = || methods.all(MethodKind::Augmentation);
        let find = |name: &str| methods.augmentation(name);
        let chosen = look_up_each(names, all, find, |method| method.name())?;
        augmentations = chosen.into_iter().map(Some).collect();
    }
    let names = method_names(config.require("FE")?.check_keys(FE_KEYS)?)?;
    let all = || methods.all(MethodKind::Extraction);
    let find = |name: &str| methods.extraction(name);
    let extractions = look_up_each(names, all, find, |method| method.name())?;
    if extractions.iter().copied().any(Extractor::needs_corpus) {
        config.require("DA")?;
    }
    let matrix = MatrixExperiment {
        targets,
        varies_seeds: seeds.len() > 1 || seeds.iter().any(is_all),
        augmentations,
        extractions,
        times: parse_times(config)?,
        repeats: repeat.number(1..=MAX_REPEATS.into())? as u32,
        output: path(config.require("output")?)?,
    };
    let cases: usize = matrix.targets.iter().map(|(_, seeds)| seeds.len()).sum();
    let methods = matrix.augmentations.len() * matrix.extractions.len();
    check_size(&[cases, methods, matrix.times.len(), matrix.repeats as usize])
        .map_err(|why| repeat.error(why))?;
    Ok(matrix)
}

fn is_all(node: &YamlNode) -> bool {
    node.text()
        .is_ok_and(|text| text.eq_ignore_ascii_case("all"))
}

/// Resolves a name or a list of names, without duplicates by `key`. `all` stands for the
/// `available` names, which are listed lazily: that reads every method and warns of broken ones.
fn look_up_each<T, N: AsRef<str>, E: Display>(
    node: &YamlNode,
    available: impl FnOnce() -> Vec<N>,
    find: impl Fn(&str) -> Result<T, E>,
    key: impl Fn(&T) -> &str,
) -> Result<Vec<T>, YamlError> {
    let mut chosen: Vec<T> = Vec::new();
    // Repeated names are skipped, since finding an external method reads and verifies its program.
    let mut seen = HashSet::new();
    let is_new = |entry: &&YamlNode| !is_all(entry) && seen.insert(entry.to_plain_text());
    for entry in node.items()?.iter().filter(is_new) {
        let found = look_up(entry, &find)?;
        if chosen.iter().all(|earlier| key(earlier) != key(&found)) {
            chosen.push(found);
        }
    }
    if !node.items()?.iter().any(is_all) {
        return Ok(chosen);
    }
    let found = available().into_iter().map(|name| find(name.as_ref()));
    (found.collect::<Result<_, _>>()).map_err(|error| node.error(error))
}

/// Resolves one name with `find`, and reports any error at the name's line in the file.
fn look_up<T, E: Display>(
    node: &YamlNode,
    find: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, YamlError> {
    let name = node.text()?;
    find(name).map_err(|error| match name.contains([',', ';']) {
        true => node.error(format!("{error} (a list is written [a, b])")),
        false => node.error(error),
    })
}

fn parse_times(config: &YamlNode) -> Result<Vec<u64>, YamlError> {
    let times = config.require("time")?.items()?.iter();
    times.map(|time| time.number(1..=MAX_SECONDS)).collect()
}

/// Reads a path. No shell reads a config, so `~/` is expanded here.
fn path(node: &YamlNode) -> Result<PathBuf, YamlError> {
    let text = node.exact_text()?;
    Ok(match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => text.into(),
    })
}
