//! YAML as a tree of texts that know their lines, so that every complaint can name one.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use super::names::Unknown;

/// What is wrong with a document, and where.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Mistake {
    line: u64,
    message: String,
}

/// A value, with the key under which it stands.
pub struct Node {
    key: String,
    line: u64,
    value: Value,
}

enum Value {
    Empty,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Node>),
}

impl Node {
    pub fn parse(source: &str) -> Result<Self, Mistake> {
        let raw = serde_saphyr::from_str(source).map_err(|error| Mistake {
            line: error.location().map_or(1, |at| at.line()),
            message: format!("this is not valid YAML: {}", error.without_snippet()),
        })?;
        Ok(Self::from_raw("the config", raw, source))
    }

    fn from_raw(key: &str, raw: Spanned<Raw>, source: &str) -> Self {
        let value = match raw.value {
            Raw::Empty => Value::Empty,
            Raw::Text(text) => Value::Text(text),
            // As it was typed: a folder called 1.10 is not the number 1.1.
            Raw::Literal => {
                let span = raw.defined.span();
                let typed = source.chars().skip(span.offset() as usize);
                Value::Text(typed.take(span.len() as usize).collect())
            }
            Raw::List(items) => Value::List(
                items
                    .into_iter()
                    .map(|it| Self::from_raw(key, it, source))
                    .collect(),
            ),
            Raw::Map(pairs) => {
                let entry = |(key, value): (Spanned<String>, _)| Self {
                    line: key.referenced.line(),
                    ..Self::from_raw(&key.value, value, source)
                };
                Value::Map(pairs.into_iter().map(entry).collect())
            }
        };
        Self {
            key: key.to_owned(),
            line: raw.referenced.line().max(1),
            value,
        }
    }

    pub fn mistake(&self, message: impl fmt::Display) -> Mistake {
        Mistake {
            line: self.line,
            message: message.to_string(),
        }
    }

    /// Checks that this is a map with no keys but `valid`, and none of them twice.
    pub fn with_keys(&self, valid: &[&str]) -> Result<&Self, Mistake> {
        let Value::Map(entries) = &self.value else {
            let keys = valid.join(", ");
            return Err(self.mistake(format!(
                "{} must hold `key: value` lines ({keys})",
                self.key
            )));
        };
        for (index, entry) in entries.iter().enumerate() {
            let Some(key) = valid.iter().find(|key| entry.is(key)) else {
                return Err(entry.mistake(Unknown::new("key", &entry.key, valid)));
            };
            if entries[..index].iter().any(|earlier| earlier.is(key)) {
                return Err(entry.mistake(format!("`{key}` is given twice; remove one")));
            }
        }
        Ok(self)
    }

    fn is(&self, key: &str) -> bool {
        self.key.replace('-', "_").eq_ignore_ascii_case(key)
    }

    /// A key without a value counts as absent.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Value::Map(entries) = &self.value else {
            return None;
        };
        entries
            .iter()
            .find(|it| it.is(key) && !matches!(it.value, Value::Empty))
    }

    pub fn require(&self, key: &str) -> Result<&Self, Mistake> {
        let missing = || self.mistake(format!("{} needs a value for `{key}`", self.key));
        self.get(key).ok_or_else(missing)
    }

    /// The values of a list, or the one value.
    pub fn items(&self) -> Result<&[Self], Mistake> {
        match &self.value {
            Value::List(items) if items.is_empty() => {
                Err(self.mistake(format!("`{}` is an empty list; give it a value", self.key)))
            }
            Value::List(items) => Ok(items),
            _ => Ok(std::slice::from_ref(self)),
        }
    }

    pub fn text(&self) -> Result<&str, Mistake> {
        match &self.value {
            Value::Text(text) if !text.trim().is_empty() => Ok(text.trim()),
            Value::List(items) if items.len() == 1 => items[0].text(),
            _ => Err(self.mistake(format!("`{}` must be one plain value", self.key))),
        }
    }

    pub fn number(&self, range: std::ops::RangeInclusive<u64>) -> Result<u64, Mistake> {
        let text = self.text()?;
        text.parse()
            .ok()
            .filter(|it| range.contains(it))
            .ok_or_else(|| {
                let (key, least, most) = (&self.key, range.start(), range.end());
                let list = if text.contains([',', ' ', ';']) {
                    "; a list is written [10, 30]"
                } else {
                    ""
                };
                self.mistake(format!(
                    "`{key}` takes a whole number from {least} to {most}, not `{text}`{list}"
                ))
            })
    }
}

enum Raw {
    Empty,
    Text(String),
    /// What YAML reads as a number or a truth value.
    Literal,
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<String>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a text, a number of at most 64 bits, a list or a map")
    }
    fn visit_unit<E: de::Error>(self) -> Result<Raw, E> {
        Ok(Raw::Empty)
    }
    fn visit_none<E: de::Error>(self) -> Result<Raw, E> {
        Ok(Raw::Empty)
    }
    fn visit_bool<E: de::Error>(self, _: bool) -> Result<Raw, E> {
        Ok(Raw::Literal)
    }
    fn visit_i64<E: de::Error>(self, _: i64) -> Result<Raw, E> {
        Ok(Raw::Literal)
    }
    fn visit_u64<E: de::Error>(self, _: u64) -> Result<Raw, E> {
        Ok(Raw::Literal)
    }
    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Raw, E> {
        Ok(Raw::Literal)
    }
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Raw, E> {
        Ok(Raw::Text(text.to_owned()))
    }
    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Raw, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        items.collect::<Result<_, _>>().map(Raw::List)
    }
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Raw, A::Error> {
        let pairs = std::iter::from_fn(|| map.next_entry().transpose());
        pairs.collect::<Result<_, _>>().map(Raw::Map)
    }
}
