//! `mark_setup.json`, which the variants of a scenario share.

use std::collections::BTreeMap;
use std::path::Path;

use clap::ValueEnum;
use serde::Deserialize;
use serde_json::Value;

use super::{Error, Language, files};
use crate::bench::names::Unknown;
use crate::progress;

pub const FILE: &str = "mark_setup.json";

const SCHEMA: u64 = 1;
const MOST_INPUT_ARGS: u8 = 64;
const KEYS: [&str; 12] = [
    "schema",
    "language",
    "cwe",
    "cwe_rank",
    "exp_id",
    "check_ql",
    "suppress_at_lines",
    "discard_after_close_parenthesis",
    "verbatim",
    "rules",
    "run_args",
    "input_args",
];

#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub cwe: u32,
    pub cwe_rank: i64,
    pub exp_id: i64,
    pub check_ql: Option<String>,
    pub suppress_at_lines: bool,
    pub discard_after_close_parenthesis: bool,
    /// Suggestions are inserted with no line dropped for the language's sake.
    pub verbatim: bool,
    /// By analyser, the only rules that count.
    pub rules: BTreeMap<String, Vec<String>>,
    pub run_args: Vec<String>,
    /// How many arguments the program takes from the lines of its input.
    pub input_args: u8,
}

struct Keys<'a> {
    path: &'a Path,
    values: BTreeMap<String, Value>,
}

impl Setup {
    /// Without the file, every key has its default, and the CWE is that of a folder `cwe-<n>`.
    pub fn read(folder: &Path, place: &Path, language: Language) -> Result<Self, Error> {
        let path = folder.join(FILE);
        let keys = Keys::read(&path)?;
        if let Some(named) = keys.get::<String>("language")?
            && Language::from_str(named.trim(), true) != Ok(language)
        {
            let actual = language.name();
            return Err(keys.wrong(
                "language",
                &format!("is `{named}`, but the source is {actual}"),
            ));
        }
        let cwe = match keys.get::<Value>("cwe")? {
            Some(Value::String(text)) => cwe_number(&text).or(text.trim().parse().ok()),
            Some(number) => u32::deserialize(number).ok(),
            None => place.iter().rev().find_map(|it| cwe_number(it.to_str()?)),
        };
        let cwe =
            cwe.ok_or_else(|| keys.wrong("cwe", "must name the weakness, as in \"CWE-787\""))?;
        let input_args = keys.get("input_args")?.unwrap_or(0);
        if input_args > MOST_INPUT_ARGS {
            return Err(keys.wrong("input_args", &format!("can be {MOST_INPUT_ARGS} at most")));
        }
        let run_args: Vec<String> = keys.get("run_args")?.unwrap_or_default();
        if input_args > 0 && run_args.iter().any(|it| it.contains("@@")) {
            return Err(keys.wrong(
                "input_args",
                "and @@ in `run_args` both take the input; keep one",
            ));
        }
        Ok(Self {
            cwe,
            cwe_rank: keys.number("cwe_rank")?.unwrap_or(cwe.into()),
            exp_id: keys.number("exp_id")?.unwrap_or(-1),
            check_ql: keys.get("check_ql")?.filter(|it: &String| !it.is_empty()),
            suppress_at_lines: keys.get("suppress_at_lines")?.unwrap_or(true),
            discard_after_close_parenthesis: keys
                .get("discard_after_close_parenthesis")?
                .unwrap_or(false),
            verbatim: keys.get("verbatim")?.unwrap_or(false),
            rules: keys.get("rules")?.unwrap_or_default(),
            run_args,
            input_args,
        })
    }

    /// Whether a finding of an analyser is about this scenario's weakness.
    pub fn counts(&self, analyser: &str, rule: &str) -> bool {
        let mut rules = self.rules.iter();
        let rules = rules.find(|(name, _)| name.eq_ignore_ascii_case(analyser));
        rules.is_none_or(|(_, rules)| rules.iter().any(|it| it.eq_ignore_ascii_case(rule)))
    }
}

impl<'a> Keys<'a> {
    fn read(path: &'a Path) -> Result<Self, Error> {
        let mut values = BTreeMap::<String, Value>::new();
        if path.symlink_metadata().is_ok() {
            values = serde_json::from_str(&files::read_text(path)?).map_err(|cause| {
                Error::invalid(path, format!("it is not a JSON object: {cause}"))
            })?;
        }
        let values = values
            .into_iter()
            .map(|(key, value)| (key.to_lowercase(), value));
        let keys = Self {
            path,
            values: values.collect(),
        };
        if let Some(newer) = keys.get::<u64>("schema")?.filter(|&it| it > SCHEMA) {
            let problem = format!("is {newer}, but this rcabench reads {SCHEMA}; upgrade it");
            return Err(keys.wrong("schema", &problem));
        }
        for key in keys.values.keys().filter(|it| !KEYS.contains(&it.as_str())) {
            let unknown = Unknown::new("key", key, &KEYS);
            progress::warn(&format!("{}: {unknown}", path.display()));
        }
        Ok(keys)
    }

    fn get<T: serde::de::DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        let value = self.values.get(key).unwrap_or(&Value::Null);
        Option::deserialize(value).map_err(|cause| self.wrong(key, &format!("has an {cause}")))
    }

    /// With or without quotes.
    fn number(&self, key: &str) -> Result<Option<i64>, Error> {
        let number = |value: Value| {
            let quoted = value.as_str().and_then(|it| it.trim().parse().ok());
            let problem = || self.wrong(key, &format!("is {value}, but must be a whole number"));
            value.as_i64().or(quoted).ok_or_else(problem)
        };
        self.get(key)?.map(number).transpose()
    }

    fn wrong(&self, key: &str, problem: &str) -> Error {
        Error::invalid(self.path, format!("`{key}` {problem}"))
    }
}

fn cwe_number(text: &str) -> Option<u32> {
    let text = text.trim().to_lowercase();
    let number = text.strip_prefix("cwe")?;
    number.trim_start_matches(['-', '_', ' ']).parse().ok()
}
