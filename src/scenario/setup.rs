//! Reads `mark_setup.json`, which the variants of a scenario share.

use std::collections::BTreeMap;
use std::path::Path;

use clap::ValueEnum;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;

use super::sheet::parse_boolean;
use super::{Error, Language, files};
use crate::base::names::UnknownName;
use crate::base::text::{json, parse_whole_number};
use crate::console;

pub const FILE: &str = "mark_setup.json";

const SCHEMA: i64 = 1;
const MAX_INPUT_ARGS: i64 = 64;
const KEYS: &str = "schema language cwe cwe_rank exp_id check_ql suppress_at_lines \
    discard_after_close_parenthesis verbatim rules run_args input_args";

/// A scenario's settings. scenarios/README.md describes the keys.
#[derive(Clone, Debug, Default)]
pub struct MarkSetup {
    pub cwe: u32,
    pub cwe_rank: i64,
    pub exp_id: i64,
    pub check_ql: Option<String>,
    /// Whether Python's decorators are dropped, if the file says.
    pub suppress_at_lines: Option<bool>,
    pub discard_after_close_parenthesis: bool,
    /// Whether suggestions are inserted with no line dropped.
    pub verbatim: bool,
    /// For each analyser, the only rules that count.
    pub rules: BTreeMap<String, Vec<String>>,
    pub run_args: Vec<String>,
    /// How many arguments the program takes from the lines of its input.
    pub input_args: u8,
}

/// The file's values by their normalised keys, and its path for error messages.
struct SetupKeys<'a> {
    path: &'a Path,
    values: BTreeMap<String, Value>,
}

impl MarkSetup {
    /// Reads the file in `folder`. Without one, every key has its default, and the CWE is that of a
    /// folder `cwe-<n>` in `place`.
    pub fn read(folder: &Path, place: &Path, language: Language) -> Result<Self, Error> {
        let path = folder.join(FILE);
        let keys = SetupKeys::read(&path)?;
        if let Some(named) = keys.get::<String>("language")?
            && Language::from_str(named.trim(), true) != Ok(language)
        {
            let problem = format!("is `{named}`, but the source is {}", language.name());
            return Err(keys.error("language", &problem));
        }
        let rule = "must name the weakness, as in \"CWE-787\"";
        let named = |text: &str| cwe_number(text).or_else(|| parse_whole_number(text));
        let from_folder = || (place.iter().rev()).find_map(|folder| cwe_number(folder.to_str()?));
        let cwe = keys.scalar("cwe", named, rule)?.or_else(from_folder);
        let cwe = cwe.ok_or_else(|| keys.error("cwe", rule))?;
        let input_args = keys.number("input_args")?.unwrap_or(0);
        if !(0..=MAX_INPUT_ARGS).contains(&input_args) {
            return Err(keys.error("input_args", &format!("can be {MAX_INPUT_ARGS} at most")));
        }
        let run_args: Vec<String> = keys.get("run_args")?.unwrap_or_default();
        if input_args > 0 && run_args.iter().any(|word| word.contains("@@")) {
            let problem = "and @@ in `run_args` both take the input; keep one";
            return Err(keys.error("input_args", problem));
        }
        let is_on = |key| keys.flag(key).map(Option::unwrap_or_default);
        Ok(Self {
            cwe,
            cwe_rank: keys.number("cwe_rank")?.unwrap_or(cwe.into()),
            exp_id: keys.number("exp_id")?.unwrap_or(-1),
            check_ql: (keys.get("check_ql")?).filter(|query: &String| !query.is_empty()),
            suppress_at_lines: keys.flag("suppress_at_lines")?,
            discard_after_close_parenthesis: is_on("discard_after_close_parenthesis")?,
            verbatim: is_on("verbatim")?,
            rules: keys.get("rules")?.unwrap_or_default(),
            run_args,
            input_args: input_args as u8,
        })
    }

    /// Returns whether a finding of an analyser is about this scenario's weakness.
    pub fn counts(&self, analyser: &str, rule: &str) -> bool {
        let mut rules = self.rules.iter();
        let rules = rules.find(|(name, _)| name.eq_ignore_ascii_case(analyser));
        let is_rule = |counted: &String| counted.eq_ignore_ascii_case(rule);
        rules.is_none_or(|(_, rules)| rules.iter().any(is_rule))
    }
}

impl<'a> SetupKeys<'a> {
    fn read(path: &'a Path) -> Result<Self, Error> {
        let values = BTreeMap::new();
        let mut keys = Self { path, values };
        let mut pairs = Vec::new();
        if path.symlink_metadata().is_ok() {
            let text = files::read_text(path)?;
            JsonMembers(pairs) = json::parse(&text)
                .map_err(|error| Error::invalid(path, describe_json_error(&error)))?;
        }
        for (key, value) in pairs {
            let key = key.trim().to_lowercase().replace([' ', '-'], "_");
            if (keys.values.get(&key)).is_some_and(|earlier| *earlier != value) {
                return Err(keys.error(&key, "has two different values; keep one"));
            }
            keys.values.insert(key, value);
        }
        if let Some(newer) = keys.number("schema")?.filter(|&schema| schema > SCHEMA) {
            let problem = format!("is {newer}, but this rcabench reads {SCHEMA}; upgrade it");
            return Err(keys.error("schema", &problem));
        }
        let known: Vec<&str> = KEYS.split(' ').collect();
        for key in (keys.values.keys()).filter(|key| !known.contains(&key.as_str())) {
            let unknown = UnknownName::new("key", key, &known);
            console::warn(&format!("{}: {unknown}", path.display()));
        }
        Ok(keys)
    }

    fn get<T: serde::de::DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        let value = self.values.get(key).unwrap_or(&Value::Null);
        Option::deserialize(value).map_err(|cause| self.error(key, &format!("has an {cause}")))
    }

    fn number(&self, key: &str) -> Result<Option<i64>, Error> {
        self.scalar(key, parse_whole_number, "must be a whole number")
    }

    fn flag(&self, key: &str) -> Result<Option<bool>, Error> {
        self.scalar(key, parse_boolean, "must be true or false")
    }

    /// Parses a value that may or may not be in quotes. `rule` tells the user what is expected.
    fn scalar<T>(
        &self,
        key: &str,
        parse: fn(&str) -> Option<T>,
        rule: &str,
    ) -> Result<Option<T>, Error> {
        let read = |value: Value| {
            let text = (value.as_str()).map_or_else(|| value.to_string(), str::to_owned);
            parse(&text).ok_or_else(|| self.error(key, &format!("is `{text:.60}`, but {rule}")))
        };
        self.get(key)?.map(read).transpose()
    }

    fn error(&self, key: &str, problem: &str) -> Error {
        Error::invalid(self.path, format!("`{key}` {problem}"))
    }
}

fn describe_json_error(error: &serde_json::Error) -> String {
    let cause = error.to_string();
    match error.is_syntax() || error.is_eof() {
        true => format!(
            "it is not a JSON object: {cause}. JSON has no comments, no comma before a closing bracket, and \
             only double quotes"
        ),
        false => format!("it cannot be read as a JSON object: {cause:.200}"),
    }
}

/// A JSON object's members, including the duplicate keys that a map would drop.
struct JsonMembers(Vec<(String, Value)>);

impl<'de> Deserialize<'de> for JsonMembers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for JsonMembers {
    type Value = Self;

    fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(pair) = map.next_entry()? {
            self.0.push(pair);
        }
        Ok(self)
    }
}

fn cwe_number(text: &str) -> Option<u32> {
    let text = text.trim().to_lowercase();
    let number = text.strip_prefix("cwe")?;
    number.trim_start_matches(['-', '_', ' ']).parse().ok()
}
