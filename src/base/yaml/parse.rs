//! Parses YAML into nodes, within limits against deep nesting and alias bombs ("billion laughs"),
//! and rewrites the errors of `serde-saphyr` for users.

use std::fmt;
use std::rc::Rc;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::options::NonFiniteFloatPolicy;

use super::{GENERATED_MIB, YamlError, YamlNode, YamlValue};

const MAX_DEPTH: usize = 64;
const MAX_DOCUMENTS: usize = 200_000;
const MAX_VALUES: usize = 5_000_000;
/// The limit on aliases, and on the values that they stand for.
const MAX_REPEATED: usize = 1_000_000;

impl YamlNode {
    /// Parses one document. `what` names it in messages.
    pub fn parse(what: &str, source: &str) -> Result<Self, YamlError> {
        let raw = serde_saphyr::from_str_with_options(source, options());
        let raw = raw.map_err(|error| YamlError::from_parser(&error, source))?;
        Ok(Self::from_raw(&what.into(), raw, source))
    }

    /// Parses the documents of a stream, and leaves out the empty ones.
    pub fn parse_stream(what: &str, source: &str) -> Result<Vec<Self>, YamlError> {
        let documents = serde_saphyr::from_multiple_with_options(source, options());
        let documents = documents.map_err(|error| YamlError::from_parser(&error, source))?;
        let what = what.into();
        let node = |raw| Self::from_raw(&what, raw, source);
        Ok(documents.into_iter().map(node).collect())
    }

    fn from_raw(key: &Rc<str>, raw: Spanned<RawValue>, source: &str) -> Self {
        let value = match raw.value {
            RawValue::Empty => YamlValue::Empty,
            RawValue::Text(text) => YamlValue::Text(text),
            RawValue::Literal => {
                let span = raw.defined.span();
                let bytes = span.byte_offset().zip(span.byte_len());
                let typed =
                    bytes.and_then(|(at, len)| source.get(at as usize..(at + len) as usize));
                YamlValue::Literal(typed.unwrap_or_default().to_owned())
            }
            RawValue::List(items) => {
                let node = |item| Self::from_raw(key, item, source);
                YamlValue::List(items.into_iter().map(node).collect())
            }
            RawValue::Map(pairs) => {
                let entry = |(key, value): (Spanned<String>, _)| Self {
                    line: key.referenced.line(),
                    ..Self::from_raw(&key.value.as_str().into(), value, source)
                };
                YamlValue::Map(pairs.into_iter().map(entry).collect())
            }
        };
        Self {
            key: key.clone(),
            line: raw.referenced.line().max(1),
            value,
        }
    }
}

impl YamlError {
    fn from_parser(error: &serde_saphyr::Error, source: &str) -> Self {
        let line = error.location().map_or(1, |at| at.line());
        // The parser often fails only on the line after a no-break space, so both are searched.
        let lines = (1..=line).zip(source.lines());
        let mut near = lines.skip(line.saturating_sub(2) as usize);
        let no_break_space = near.find(|(_, text)| text.contains('\u{a0}'));
        let cause = error.without_snippet();
        let message = match (exceeded_limit(error), cause, no_break_space) {
            (Some(limit), ..) => format!("this is past the limit of {limit}"),
            (_, serde_saphyr::Error::DuplicateMappingKey { key: Some(key), .. }, _) => format!(
                "`{key}` is given twice; remove one, or start a further finding with `---` and a further item with `-`"
            ),
            (_, serde_saphyr::Error::MultipleDocuments { .. }, _) => {
                "a second document starts here; remove the `---` before it".to_owned()
            }
            (_, _, Some((line, _))) => format!(
                "this is not valid YAML; replace the no-break space in line {line} with a plain one"
            ),
            (_, other, None) => format!("this is not valid YAML: {other}"),
        };
        Self::new(line, message)
    }
}

/// Describes the limit that `error` reports, if it reports one.
fn exceeded_limit(error: &serde_saphyr::Error) -> Option<String> {
    use serde_saphyr::Error;
    let repeated = || format!("{MAX_REPEATED} values repeated by aliases");
    let nesting = || format!("{MAX_DEPTH} levels of nesting");
    match error.without_snippet() {
        Error::AliasError { error, .. } => exceeded_limit(error),
        Error::AliasReplayLimitExceeded { .. } => Some(repeated()),
        Error::AliasReplayStackDepthExceeded { .. } => Some(nesting()),
        Error::Budget { breach, .. } => match breach {
            BudgetBreach::Depth { .. } => Some(nesting()),
            BudgetBreach::Documents { .. } => Some(format!("{MAX_DOCUMENTS} documents")),
            BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. } => {
                Some(format!("{MAX_VALUES} values"))
            }
            BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => Some(
                format!("{GENERATED_MIB} MiB of text, with aliases expanded"),
            ),
            BudgetBreach::Aliases { .. }
            | BudgetBreach::Anchors { .. }
            | BudgetBreach::MergeKeys { .. }
            | BudgetBreach::RecordedAnchorEvents { .. } => Some(repeated()),
            _ => None,
        },
        // The scanner looks ahead through brackets, and has no error of its own for too many.
        other => (other.to_string().contains("recursion limit")).then(nesting),
    }
}

/// Returns our limits. The library's defaults are too low for an external method's findings.
fn options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_REPEATED },
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: MAX_DOCUMENTS,
            max_nodes: MAX_VALUES,
            max_events: 2 * MAX_VALUES,
            max_total_scalar_bytes: (GENERATED_MIB << 20) as usize,
            max_aliases: MAX_REPEATED,
            max_anchors: MAX_REPEATED,
            max_merge_keys: MAX_REPEATED,
            max_recorded_anchor_events: MAX_REPEATED,
            // In `releases.yml`, many aliases may refer to one anchor.
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// A value as the library delivers it, before its literals have been looked up in the source.
enum RawValue {
    Empty,
    Text(String),
    /// A number or a boolean, whose spelling is later taken from the source.
    Literal,
    List(Vec<Spanned<RawValue>>),
    Map(Vec<(Spanned<String>, Spanned<RawValue>)>),
}

impl<'de> Deserialize<'de> for RawValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

impl<'de> Visitor<'de> for RawVisitor {
    type Value = RawValue;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a text, a number of at most 64 bits, a list or a map")
    }
    fn visit_unit<E: de::Error>(self) -> Result<RawValue, E> {
        Ok(RawValue::Empty)
    }
    fn visit_none<E: de::Error>(self) -> Result<RawValue, E> {
        Ok(RawValue::Empty)
    }
    fn visit_bool<E: de::Error>(self, _: bool) -> Result<RawValue, E> {
        Ok(RawValue::Literal)
    }
    fn visit_i64<E: de::Error>(self, _: i64) -> Result<RawValue, E> {
        Ok(RawValue::Literal)
    }
    fn visit_u64<E: de::Error>(self, _: u64) -> Result<RawValue, E> {
        Ok(RawValue::Literal)
    }
    fn visit_f64<E: de::Error>(self, _: f64) -> Result<RawValue, E> {
        Ok(RawValue::Literal)
    }
    fn visit_str<E: de::Error>(self, text: &str) -> Result<RawValue, E> {
        Ok(RawValue::Text(text.to_owned()))
    }
    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<RawValue, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        items.collect::<Result<_, _>>().map(RawValue::List)
    }
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<RawValue, A::Error> {
        let pairs = std::iter::from_fn(|| map.next_entry().transpose());
        pairs.collect::<Result<_, _>>().map(RawValue::Map)
    }
}
