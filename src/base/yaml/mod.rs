//! Reads and writes YAML through `serde-saphyr`.
//!
//! A document is read into a [`YamlNode`] rather than into a derived struct, because keys may be in
//! any letter case, one value may stand for a list, an external method's findings may have any
//! keys, and every error must name its line.

mod parse;

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use serde_saphyr::DoubleQuoted;

use super::names::UnknownName;
use super::text;

/// The size limit on an experiment's config and on `releases.yml`.
pub const HANDWRITTEN_MIB: u64 = 1;
/// The size limit on an external method's findings, and on any document with its aliases expanded.
pub const GENERATED_MIB: u64 = 64;
/// A message is cut to this length, since it may quote a value as long as the whole file.
const MAX_MESSAGE_LENGTH: usize = 1000;

/// What is wrong with a document, and where.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct YamlError {
    line: u64,
    message: String,
}

/// A value, with the key and the line at which it stands.
pub struct YamlNode {
    /// The key of the value, or of the list that holds it. For a whole document this is a
    /// description.
    key: Rc<str>,
    line: u64,
    value: YamlValue,
}

enum YamlValue {
    Empty,
    Text(String),
    /// A number or a boolean, as it was typed: a folder called 1.10 is not the number 1.1.
    Literal(String),
    List(Vec<YamlNode>),
    Map(Vec<YamlNode>),
}

impl YamlError {
    fn new(line: u64, message: impl fmt::Display) -> Self {
        let message = format!("{:.MAX_MESSAGE_LENGTH$}", message.to_string());
        Self { line, message }
    }
}

impl YamlNode {
    pub fn error(&self, message: impl fmt::Display) -> YamlError {
        YamlError::new(self.line, message)
    }

    /// Checks that this is a map with no keys but `valid`, and none of them twice.
    pub fn check_keys(&self, valid: &[&str]) -> Result<&Self, YamlError> {
        let YamlValue::Map(entries) = &self.value else {
            let (key, keys) = (&self.key, valid.join(", "));
            return Err(self.error(format!("{key} must hold `key: value` lines ({keys})")));
        };
        for (index, entry) in entries.iter().enumerate() {
            let Some(key) = valid.iter().find(|key| entry.has_key(key)) else {
                return Err(entry.error(UnknownName::new("key", &entry.key, valid)));
            };
            if entries[..index].iter().any(|earlier| earlier.has_key(key)) {
                return Err(entry.error(format!("`{key}` is given twice; remove one")));
            }
        }
        Ok(self)
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, YamlValue::Map(_))
    }

    /// Returns the entries of a map in the document's order. Any other value has none.
    pub fn entries(&self) -> &[Self] {
        match &self.value {
            YamlValue::Map(entries) => entries,
            _ => &[],
        }
    }

    /// Returns any value as text for a reader, with a line for each item or entry.
    pub fn to_plain_text(&self) -> String {
        let nested = |node: &Self| node.to_plain_text().replace('\n', "\n  ");
        let lines: Vec<String> = match &self.value {
            YamlValue::Empty => Vec::new(),
            YamlValue::Text(text) | YamlValue::Literal(text) => vec![text.trim().to_owned()],
            YamlValue::List(items) => items.iter().map(nested).collect(),
            YamlValue::Map(entries) => {
                let line = |entry: &Self| format!("{}: {}", entry.key, nested(entry));
                entries.iter().map(line).collect()
            }
        };
        lines.join("\n")
    }

    pub fn to_json(&self) -> serde_json::Value {
        let pair = |entry: &Self| (entry.key.to_string(), entry.to_json());
        match &self.value {
            YamlValue::Empty => serde_json::Value::Null,
            YamlValue::Text(text) => text.as_str().into(),
            YamlValue::Literal(text) => text.parse().unwrap_or_else(|_| text.as_str().into()),
            YamlValue::List(items) => items.iter().map(Self::to_json).collect(),
            YamlValue::Map(entries) => entries.iter().map(pair).collect(),
        }
    }

    /// Returns whether the key is `key`, in any letter case and with `-` or a space for `_`.
    pub fn has_key(&self, key: &str) -> bool {
        let own = self.key.trim();
        own.len() == key.len() && own.replace(['-', ' '], "_").eq_ignore_ascii_case(key)
    }

    /// Returns the entry of a map under `key`. A key without a value counts as absent.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let mut entries = self.entries().iter();
        entries.find(|entry| entry.has_key(key) && !matches!(entry.value, YamlValue::Empty))
    }

    /// Works as [`Self::get`] does, but an absent key is an error.
    pub fn require(&self, key: &str) -> Result<&Self, YamlError> {
        let missing = || self.error(format!("{} needs a value for `{key}`", self.key));
        self.get(key).ok_or_else(missing)
    }

    /// Returns the items of a list. A single value counts as a list of one.
    pub fn items(&self) -> Result<&[Self], YamlError> {
        match &self.value {
            YamlValue::List(items) if items.is_empty() => {
                Err(self.error(format!("`{}` is an empty list; give it a value", self.key)))
            }
            YamlValue::List(items) => Ok(items),
            _ => Ok(std::slice::from_ref(self)),
        }
    }

    /// Returns a single value as text. A list of one counts as its item.
    pub fn text(&self) -> Result<&str, YamlError> {
        match &self.value {
            YamlValue::Text(text) | YamlValue::Literal(text) if !text.trim().is_empty() => {
                Ok(text.trim())
            }
            YamlValue::List(items) if items.len() == 1 => items[0].text(),
            _ => Err(self.error(format!("`{}` must be one plain value", self.key))),
        }
    }

    /// Works as [`Self::text`] does, but refuses invalid UTF-8, which would corrupt a path or flag.
    pub fn exact_text(&self) -> Result<&str, YamlError> {
        text::require_utf8(self.text()?).map_err(|why| self.error(why))
    }

    pub fn boolean(&self) -> Result<bool, YamlError> {
        match &*self.text()?.to_ascii_lowercase() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            other => Err(self.error(UnknownName::new(&self.key, other, &["false", "true"]))),
        }
    }

    /// Returns the value as a whole number, which must lie in `range`.
    pub fn number(&self, range: std::ops::RangeInclusive<u64>) -> Result<u64, YamlError> {
        let text = self.text()?;
        let (key, min, max) = (&self.key, range.start(), range.end());
        let mut problem =
            format!("`{key}` takes a whole number from {min} to {max}, not `{text:.80}`");
        if text.contains([',', ' ', ';']) {
            problem += "; a list is written [10, 30]";
        }
        let number = text::parse_whole_number(text).filter(|number| range.contains(number));
        number.ok_or_else(|| self.error(problem))
    }
}

/// Writes a map in the given order. Each text is quoted on one line, so that a script that works
/// line by line can read it.
pub fn write_map(entries: &[(String, serde_json::Value)]) -> String {
    let lines = entries.iter().map(|(key, value)| match value.as_str() {
        Some(text) => serde_saphyr::to_string(&BTreeMap::from([(key, DoubleQuoted(text))])),
        None => serde_saphyr::to_string(&BTreeMap::from([(key, value)])),
    });
    let lines: Result<String, _> = lines.collect();
    lines.expect("every JSON value can be written as YAML")
}
