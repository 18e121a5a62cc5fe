//! RCABench's experiment files, in both modes, checked in full before any work.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::shapes::{Matrix, Single};
use super::{MAX_REPEATS, Plan, check_size};
use crate::base::disk::IoContext;
use crate::base::names::UnknownName;
use crate::base::yaml::{self, YamlError, YamlNode};
use crate::base::{MAX_SECONDS, progress, stored, text};
use crate::bench::Error;
use crate::bench::target::{Catalog, DEFAULT_SEED, Target};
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
    text::read(path, yaml::HANDWRITTEN_MIB)
        .io_context("read", path)
        .map_err(Into::into)
}

/// `source` is what was read from `path`.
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
    let mut plan = Plan {
        name: config.require("exp_name")?.exact_text()?.to_owned(),
        rng_seed: config
            .get("rng_seed")
            .map(|it| it.number(0..=u64::MAX))
            .transpose()?,
        trials: Vec::new(),
        root: None,
    };
    let multiple = match config.get("mode") {
        None => false,
        Some(mode) => match mode.text()?.to_lowercase().as_str() {
            "single" => false,
            "multiple" => true,
            other => {
                return Err(mode.error(UnknownName::new("mode", other, &["single", "multiple"])));
            }
        },
    };
    let mode = config.get("FE").and_then(|fe| fe.get("mode"));
    let methods = &methods.with_default_mode(mode.map(DetectorMode::read).transpose()?);
    if multiple {
        let matrix = matrix(&config, catalog, methods)?;
        plan.trials = matrix.trials();
        plan.root = Some(matrix.output);
    } else {
        plan.trials
            .push(single(&config, catalog, methods)?.trial(None));
    }
    Ok(plan)
}

fn single<'a>(
    config: &YamlNode,
    catalog: &'a Catalog,
    methods: &MethodCatalog,
) -> Result<Single<'a>, YamlError> {
    if let Some(node) = config.get("repeat").or(config.get("output")) {
        return Err(node.error("`repeat` and a common `output` need `mode: multiple`"));
    }
    fn one(node: &YamlNode) -> Result<&YamlNode, YamlError> {
        match node.items()? {
            [only] if !is_all(only) => Ok(only),
            _ => Err(node.error("more than one value needs `mode: multiple`")),
        }
    }
    let target = target(one(config.require("target_id")?)?, catalog)?;
    let seed = config.get("seed").map(|node| seed(one(node)?, target));
    let da = config.get("DA").map(|it| it.check_keys(DA_KEYS));
    let da = da.transpose()?;
    let name = da.and_then(|it| it.get("name"));
    let augmentation = name.map(|node| named(one(node)?, |it| methods.augmentation(it)));
    let extraction = match config.get("FE") {
        Some(fe) => {
            let name = one(fe.check_keys(FE_KEYS)?.require("name")?)?;
            let method = named(name, |it| methods.extraction(it))?;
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
    Ok(Single {
        target,
        seed: seed.transpose()?,
        augmentation: augmentation.transpose()?,
        corpus,
        extraction,
        times: times(config)?,
    })
}

/// The methods that `DA` or `FE` names in a matrix.
fn stage<T>(
    stage: &YamlNode,
    every: impl FnOnce() -> Vec<String>,
    find: impl Fn(&str) -> Result<T, crate::methods::CatalogError>,
    identity: impl Fn(&T) -> &'static str,
) -> Result<Vec<T>, YamlError> {
    if stage.get("output").is_some() {
        progress::warn("with `mode: multiple`, all results go to the common `output`");
    }
    let names = stage.require("name")?;
    let mut all = Vec::new();
    if names.items()?.iter().any(is_all) {
        for name in every() {
            all.push(find(&name).map_err(|error| names.error(error))?);
        }
    }
    several(names, all, |it| named(it, &find), identity)
}

fn matrix<'a>(
    config: &YamlNode,
    catalog: &'a Catalog,
    methods: &MethodCatalog,
) -> Result<Matrix<'a>, YamlError> {
    let every_target = catalog
        .ids()
        .into_iter()
        .filter_map(|id| catalog.get(id).ok());
    let mut targets = Vec::new();
    for target in several(
        config.require("target_id")?,
        every_target,
        |it| target(it, catalog),
        |it| it.id.clone(),
    )? {
        let seeds = match config.get("seed") {
            None => vec![DEFAULT_SEED.to_owned()],
            Some(node) => {
                let every = target.seed_names().into_iter().map(str::to_owned);
                several(node, every, |it| seed(it, target), String::clone)?
            }
        };
        targets.push((target, seeds));
    }
    let repeat = config.require("repeat")?;
    let seeds = config
        .get("seed")
        .map(YamlNode::items)
        .transpose()?
        .unwrap_or_default();
    let augmentations = config.get("DA").map(|da| {
        let (every, find) = (
            || methods.all(MethodKind::Augmentation),
            |it: &str| methods.augmentation(it),
        );
        stage(da.check_keys(DA_KEYS)?, every, find, |it| it.name())
    });
    let augmentations = augmentations.transpose()?;
    let extractions = stage(
        config.require("FE")?.check_keys(FE_KEYS)?,
        || methods.all(MethodKind::Extraction),
        |it| methods.extraction(it),
        |it| it.name(),
    )?;
    if extractions.iter().copied().any(Extractor::needs_corpus) {
        config.require("DA")?;
    }
    let matrix = Matrix {
        targets,
        varies_seeds: seeds.len() > 1 || seeds.iter().any(is_all),
        augmentations: augmentations.map_or(vec![None], |all| all.into_iter().map(Some).collect()),
        extractions,
        times: times(config)?,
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

/// The things that a value or a list names, each once; `all` stands for `every` one.
fn several<T, K: PartialEq>(
    node: &YamlNode,
    every: impl IntoIterator<Item = T>,
    find: impl Fn(&YamlNode) -> Result<T, YamlError>,
    identity: impl Fn(&T) -> K,
) -> Result<Vec<T>, YamlError> {
    let mut chosen: Vec<T> = Vec::new();
    // Finding an external method reads and verifies its program.
    let mut typed = HashSet::new();
    let is_new = |item: &&YamlNode| !is_all(item) && typed.insert(item.to_plain_text());
    for item in node.items()?.iter().filter(is_new) {
        let found = find(item)?;
        if !chosen
            .iter()
            .any(|earlier| identity(earlier) == identity(&found))
        {
            chosen.push(found);
        }
    }
    Ok(match node.items()?.iter().any(is_all) {
        true => every.into_iter().collect(),
        false => chosen,
    })
}

fn named<T, E: std::fmt::Display>(
    node: &YamlNode,
    find: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, YamlError> {
    let name = node.text()?;
    let list = if name.contains([',', ';']) {
        " (a list is written [a, b])"
    } else {
        ""
    };
    find(name).map_err(|error| node.error(format!("{error}{list}")))
}

fn target<'a>(node: &YamlNode, catalog: &'a Catalog) -> Result<&'a Target, YamlError> {
    named(node, |id| catalog.get(id))
}

fn seed(node: &YamlNode, target: &Target) -> Result<String, YamlError> {
    named(node, |name| target.find_seed_name(name))
}

fn times(config: &YamlNode) -> Result<Vec<u64>, YamlError> {
    let times = config.require("time")?.items()?.iter();
    times.map(|time| time.number(1..=MAX_SECONDS)).collect()
}

/// No shell reads a config, so `~/` is expanded here rather than made a folder of that name.
fn path(node: &YamlNode) -> Result<PathBuf, YamlError> {
    let text = node.exact_text()?;
    Ok(match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => text.into(),
    })
}
