//! YAML as a tree of texts that know their lines, so that every complaint can name one.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;
use serde_saphyr::options::NonFiniteFloatPolicy;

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
    /// A number or a truth value, as it was typed: a folder called 1.10 is not the number 1.1.
    Literal(String),
    List(Vec<Node>),
    Map(Vec<Node>),
}

impl From<serde_saphyr::Error> for Mistake {
    fn from(error: serde_saphyr::Error) -> Self {
        Self {
            line: error.location().map_or(1, |at| at.line()),
            message: match error.without_snippet() {
                serde_saphyr::Error::DuplicateMappingKey { key: Some(key), .. } => format!(
                    "`{key}` is given twice; remove one, or start a further finding with `---` and a further item with `-`"
                ),
                other => format!("this is not valid YAML: {other}"),
            },
        }
    }
}

/// A runner's findings pass the parser's usual limits, which are meant for configs.
fn options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        budget: serde_saphyr::budget! {
            max_documents: 200_000,
            max_nodes: 5_000_000,
            max_events: 10_000_000,
        },
    }
}

impl Node {
    /// `what` names the whole in messages.
    pub fn parse(what: &str, source: &str) -> Result<Self, Mistake> {
        let raw = serde_saphyr::from_str_with_options(source, options())?;
        Ok(Self::from_raw(what, raw, source))
    }

    /// The documents of a stream, without the empty ones.
    pub fn parse_stream(what: &str, source: &str) -> Result<Vec<Self>, Mistake> {
        let documents = serde_saphyr::from_multiple_with_options(source, options())?;
        let node = |raw| Self::from_raw(what, raw, source);
        Ok(documents.into_iter().map(node).collect())
    }

    fn from_raw(key: &str, raw: Spanned<Raw>, source: &str) -> Self {
        let value = match raw.value {
            Raw::Empty => Value::Empty,
            Raw::Text(text) => Value::Text(text),
            Raw::Literal => {
                let span = raw.defined.span();
                let bytes = span.byte_offset().zip(span.byte_len());
                let typed =
                    bytes.and_then(|(at, len)| source.get(at as usize..(at + len) as usize));
                Value::Literal(typed.unwrap_or_default().to_owned())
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

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    /// Those of a map, in the document's order.
    pub fn entries(&self) -> &[Self] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    /// Any value as text for a reader, with a line for each item or entry.
    pub fn shown(&self) -> String {
        let nested = |node: &Self| node.shown().replace('\n', "\n  ");
        let lines: Vec<String> = match &self.value {
            Value::Empty => Vec::new(),
            Value::Text(text) | Value::Literal(text) => vec![text.trim().to_owned()],
            Value::List(items) => items.iter().map(nested).collect(),
            Value::Map(entries) => {
                let entry = |it: &Self| format!("{}: {}", it.key, nested(it));
                entries.iter().map(entry).collect()
            }
        };
        lines.join("\n")
    }

    pub fn json(&self) -> serde_json::Value {
        match &self.value {
            Value::Empty => serde_json::Value::Null,
            Value::Text(text) => text.as_str().into(),
            Value::Literal(text) => text.parse().unwrap_or_else(|_| text.as_str().into()),
            Value::List(items) => items.iter().map(Self::json).collect(),
            Value::Map(entries) => entries.iter().map(|it| (&it.key, it.json())).collect(),
        }
    }

    pub fn is(&self, key: &str) -> bool {
        self.key.replace('-', "_").eq_ignore_ascii_case(key)
    }

    /// A key without a value counts as absent.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries()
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
            Value::Text(text) | Value::Literal(text) if !text.trim().is_empty() => Ok(text.trim()),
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
